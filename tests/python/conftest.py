import pytest
import torch
from hypothesis import settings

pytest.register_assert_rewrite("support", "digests")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
