import os
import shutil

import pytest
from playwright.sync_api import Error, sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=path, args=_QUIET)
        except Error:
            if os.environ.get("REQUIRE_BROWSER"):
                raise
            pytest.skip("no browser: install chromium, or name one in CHROMIUM")
        yield launched
        launched.close()
