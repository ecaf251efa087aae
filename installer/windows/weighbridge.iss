; For Inno Setup 6. build.py passes Version and Folder.
[Setup]
AppId=Weighbridge
AppName=Weighbridge
AppVersion={#Version}
DefaultDirName={autopf}\Weighbridge
DisableProgramGroupPage=yes
PrivilegesRequired=lowest
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
ChangesAssociations=yes
LicenseFile=..\..\LICENSE
OutputBaseFilename=Weighbridge-{#Version}-setup
UninstallDisplayIcon={app}\weighbridge-window.exe
SolidCompression=yes

[InstallDelete]
; An earlier version's packages must not mix with these.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#Folder}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Weighbridge"; Filename: "{app}\weighbridge-window.exe"

[Registry]
Root: HKA; Subkey: "Software\Classes\Weighbridge.Weights"; ValueType: string; ValueData: "Model weights"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\Weighbridge.Weights\shell\open\command"; ValueType: string; ValueData: """{app}\weighbridge-window.exe"" ""%1"""
Root: HKA; Subkey: "Software\Classes\.safetensors\OpenWithProgids"; ValueType: string; ValueName: "Weighbridge.Weights"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.gguf\OpenWithProgids"; ValueType: string; ValueName: "Weighbridge.Weights"; Flags: uninsdeletevalue
