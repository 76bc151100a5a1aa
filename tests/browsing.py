"""Headless Chromium at a laptop's width, kept to loopback. Screenshots go to build/screenshots."""

import shutil

import pytest
from helpers import ROOT
from playwright.sync_api import expect, sync_playwright

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture
def page():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        page = playwright.chromium.launch(executable_path=path, args=QUIET.split()).new_page(
            viewport={"width": 1366, "height": 768}
        )
        page.route(lambda url: url.startswith("http") and "//127.0.0.1:" not in url, lambda route: route.abort())
        try:
            yield page
        finally:
            shoot(page, "last")


def shoot(page, name, **options):
    page.wait_for_timeout(2000)
    page.screenshot(path=ROOT / "build" / "screenshots" / f"{name}.png", **options)
