import shutil

from support.ssh_server import cut_connections
from weighbridge.app.storage import settings
from weighbridge.app.window.widgets.remote_picker import RemotePicker


def test_a_host_is_chosen_browsed_lost_and_reconnected(new_window, sshd, other_python, sample, wait, click):
    window = new_window()
    bar = window.status_bar
    wait(lambda: bar.identity)
    assert bar.summary.text().startswith("Engine: Built in · ") and "torch 2." in bar.summary.text()
    shutil.copytree(sample / "adapter-sound", sshd.folder / "home/my adapter")

    click(bar.settings_button)
    bar.dialog.remote.setChecked(True)
    bar.dialog.host.setText("gpu-box")
    bar.dialog.python.setText(str(other_python))
    click(bar.dialog.save_button)
    wait(lambda: bar.identity)
    assert (bar.identity.executable, settings.engine()) == (
        f"{other_python}/bin/python",
        f"ssh://gpu-box{other_python}",
    )

    click(window.open_bar.file_button)
    picker = window.findChild(RemotePicker)
    wait(lambda: picker.listing)
    picker.entries.setCurrentRow(picker.listing.folders.index("my adapter"))
    click(picker.choose_button)
    wait(lambda: window.adapter.state.report)
    assert window.adapter.state.report.name == "my adapter"

    cut_connections(sshd)
    wait(bar.reconnect_button.isVisible)
    assert "The connection to gpu-box was lost" in window.notice.view.toPlainText()
    click(bar.reconnect_button)
    wait(lambda: bar.identity)
    assert (window.notice.isVisible(), window.adapter.state.report.name) == (False, "my adapter")
