"""A served store with a short run in it, and Chromium. scripts/test-browser sets the variables."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from safetensors.numpy import save_file

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
MODULES = ["self_attn.q_proj", "mlp.experts.0.down_proj", "post_attention_layernorm"]
PIXEL = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")


class Site:
    token = "a-token-for-the-browser"
    changed_most = "model.layers.17.mlp.experts.0.down_proj.weight"

    def __init__(self, home):
        self.home = home
        self.command = [os.environ["SHARDSTORE_BIN"], "--store", home / "store", "--json"]
        self.variables = {**os.environ, "SHARDSTORE_CACHE": str(home / "cache")}
        self.url = None

    def run(self, *arguments):
        command = [*self.command, *arguments]
        subprocess.run(command, env=self.variables, check=True, stdout=subprocess.DEVNULL)

    def commit(self, model, tensors, *flags, card="# A tiny model"):
        folder = self.home / "save"
        folder.mkdir(exist_ok=True)
        save_file(tensors, folder / "model.safetensors")
        (folder / "README.md").write_text(card)
        (folder / "plot.gif").write_bytes(PIXEL)
        self.run("commit", folder, model, *flags)

    def commit_a_run(self):
        rng = np.random.default_rng(0)
        names = [f"model.layers.{at}.{module}.weight" for at in range(40) for module in MODULES]
        names.append("model.embed_tokens.weight")
        tensors = {name: rng.standard_normal((32, 8), np.float32) for name in names}
        for step in range(3):
            self.commit("team/tiny", tensors, "--tag", f"v{step + 1}", "--meta", f"step={step}")
            for name, values in tensors.items():
                rate = 0.2 if name == self.changed_most else rng.uniform(0.001, 0.02)
                values += rate * rng.standard_normal(values.shape, np.float32)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site.commit_a_run()
    (site.home / "token").write_text(site.token)
    command = [
        *site.command,
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--token-file",
        site.home / "token",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=site.variables) as server:
        try:
            site.url = json.loads(server.stdout.readline())["url"]
            yield site
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=FLAGS)


@pytest.fixture
def open_page(browser, site):
    """Opens a tab, which must log no error and ask nobody but the server for anything."""
    contexts, problems = [], []

    def open_page(width=1300, **options):
        context = browser.new_context(
            viewport={"width": width, "height": 850},
            http_credentials={"username": "anyone", "password": site.token},
            **options,
        )
        contexts.append(context)
        page = context.new_page()
        own = (f"{site.url}/", "file:", "data:")
        page.on("request", lambda it: it.url.startswith(own) or problems.append(it.url))
        page.on("console", lambda it: it.type != "error" or problems.append(it.text))
        page.on("pageerror", problems.append)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def assert_fits():
    """Waits until the page is whole. Nothing may then stick out of the window."""

    def check(page, name):
        page.wait_for_load_state()
        page.locator("[aria-busy]").first.wait_for(state="detached")
        width = page.viewport_size["width"]
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"))
        right_edges = "parts => parts.map(part => part.getBoundingClientRect().right)"
        assert max(page.locator("main, th, td, button").evaluate_all(right_edges)) <= width, name
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    return check
