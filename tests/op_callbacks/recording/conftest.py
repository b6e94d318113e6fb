import pytest
from support_cores import using


@pytest.fixture(autouse=True, params=["native", "python"])
def core(request):
    with using(request.param):
        yield request.param
