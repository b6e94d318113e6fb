import pytest


@pytest.fixture(autouse=True)
def needs_a_gpu(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("it takes --gpu=simulated or --gpu=real")
