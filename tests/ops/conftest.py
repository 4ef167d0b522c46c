import os

import pytest


@pytest.fixture(scope="module", autouse=True)
def no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith("FRESHREC_"):
                patch.delenv(name)
        yield
