import pytest

from weighbridge.app.present import text
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding


@pytest.mark.parametrize(("files", "location"), [(("a", "a"), "a"), (("a", "b", "b"), "2 files"), ((None, None), "")])
def test_a_group_counts_each_file_once(files, location):
    assert text.group_location([Finding("error", Code.BAD_JSON, file, "Bad.", "Fix.") for file in files]) == location
