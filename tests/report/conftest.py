import os
import shutil
from dataclasses import replace
from itertools import count

import pytest

from planner import Run, ScenarioFilter, simulate
from planner.runs.failures import ScenarioFailure
from planner.runs.records import Scored
from planner.runs.writer import Coverage, RunWriter

# The browser's own services stay off, and no name resolves.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
}
PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox", "firefox-esr"),
}


def top_speed(rollout):
    return rollout.ego[:, 3].max()


@pytest.fixture(scope="session")
def runs(town, tmp_path_factory):
    """The expert's own drive, and a planner that goes straight on whatever comes."""
    eight = ScenarioFilter(limit_total_scenarios=8)
    folder = tmp_path_factory.mktemp("runs")
    return simulate(town, ["log_future", "simple"], folder, scenario_filter=eight, metrics=[top_speed])


@pytest.fixture(scope="session")
def open_loop(town, tmp_path_factory):
    two = ScenarioFilter(limit_total_scenarios=2)
    return simulate(town, "simple", tmp_path_factory.mktemp("open"), scenario_filter=two, modes="open_loop")[
        0
    ]


@pytest.fixture
def altered(runs, tmp_path):
    """Writes a run of the first few rollouts of `simple`, with some of their fields replaced."""
    serial = count()

    def write(scenarios=2, failures=(), missing_tokens=(), **fields):
        scored = [Scored(replace(rollout, **fields), result, {}) for rollout, result in runs[1]][:scenarios]
        folder = RunWriter(
            tmp_path / f"run{next(serial)}", fields.get("planner", "simple"), "nonreactive", {"seed": 0}
        )
        folder.start()
        if scored:
            folder.add(scored)
        coverage = Coverage(0, missing_tokens, (), {}, ())
        folder.finish(
            [ScenarioFailure(*failure) for failure in failures],
            coverage,
            lambda _: scored[0].rollout.lane_map,
        )
        return Run.open(folder.path)

    return write


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def browser(request):
    program = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{request.param} is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=OFFLINE)
        else:
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=FIREFOX_OFFLINE
            )


@pytest.fixture
def visit(browser):
    """Opens a report from disk. The test fails if the page logs an error, or asks for anything but a file."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.errors, page.requests_made = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.requests_made.append(request.url))

    def open_report(index, view=""):
        page.goto(f"{index.as_uri()}#{view}")
        return page

    yield open_report
    page.close()
    assert page.errors == []
    assert [url for url in page.requests_made if not url.startswith("file:")] == []
