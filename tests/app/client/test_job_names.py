from weighbridge.app.client.job_names import job_name
from weighbridge.engine.api.requests import Request


def test_every_request_has_a_name_of_its_own_in_plain_words():
    names = [job_name(object.__new__(kind)) for kind in Request.__subclasses__()]
    assert len(set(names)) == len(names) > 20
    assert all(name.split()[0].endswith("ing") and name[0].islower() for name in names)
