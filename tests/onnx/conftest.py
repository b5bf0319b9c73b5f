import pytest


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.full)], ids=["torchscript", "dynamo"])
def dynamo(request):
    """Which exporter. Both write the same nodes, and the default one takes seconds for each export."""
    return request.param
