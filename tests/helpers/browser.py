"""Launches the system's Chromium with background networking disabled."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.helpers.builders import find_program

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=OFFLINE_FLAGS
        )
