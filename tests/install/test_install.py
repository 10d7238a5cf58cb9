"""The package installed outside the checkout, as a user installs it. Requires a running lab."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from lab.cluster import PROMETHEUS_URL

ROOT = Path(__file__).parents[2]
MAX_INSTALL_BYTES = 200 * 10**6
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TRIAGED_"))}


def run_command(*command, **variables):
    argv = list(map(str, command))
    result = subprocess.run(argv, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=600)
    assert result.stdout or result.returncode == 0, result.stderr
    return result


def run_pip(venv, *args):
    """Run pip with `args` on `venv`. pip is not installed in `venv`, which holds only triaged and its dependencies."""
    result = run_command(sys.executable, "-m", "pip", "--python", venv / "bin/python", *args)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return a Git repository with one commit of the working tree."""
    copy = tmp_path_factory.mktemp("source") / "triaged"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", "build", ".*_cache", "__pycache__"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run_command(*git, *step)
    return copy


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Return one virtual environment for the module, because installing the dependencies is slow."""
    path = tmp_path_factory.mktemp("venv")
    run_command(sys.executable, "-m", "venv", "--without-pip", path)
    return path


@pytest.fixture(scope="module", params=["wheel", "git"])
def executable(request, repository, venv, tmp_path_factory):
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        wheels = tmp_path_factory.mktemp("wheels")
        run_command(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", wheels, repository)
        (source,) = wheels.iterdir()
    run_pip(venv, "install", "-q", "-c", ROOT / "constraints.txt", source)
    yield venv / "bin/triaged"
    run_pip(venv, "uninstall", "-qy", "triaged")


def test_installed_demo_fixes_incident_and_serves_page(executable):
    command = [executable, "demo", "--yes", "--web"]
    with subprocess.Popen(["timeout", "60", *command], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "Its page: " not in output and (line := demo.stdout.readline()):
                output += line
            assert "fixed, 3 pods restarted" in output
            page = httpx.get(re.search(r"Its page: (\S+)", output)[1], timeout=20, trust_env=False)
            assert page.status_code == 200
            assert "order-service" in page.text
            assert "<style" in page.text
            charts = re.findall(r'<img[^>]* src="([^"]+)"', page.text)
            assert charts
            for chart in charts:
                address = page.url.join(chart.replace("&amp;", "&"))
                assert httpx.get(address, timeout=20, trust_env=False).content.startswith(b"\x89PNG")
        finally:
            demo.terminate()


def test_installed_package_includes_slack_manifest(executable):
    assert "chat:write" in run_command(executable, "init", "--slack-manifest").stdout


def test_installed_check_reads_lab_cluster(executable):
    command = [ROOT / "lab/recipe.sh", "run", executable, "check", "default/order-service", "--json"]
    report = json.loads(run_command(*command, TRIAGED_PROMETHEUS__URL=PROMETHEUS_URL).stdout)
    assert report["target"]["name"] == "order-service"
    assert report["gaps"] == []


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="it is over: see docs/testing.md")
def test_install_size_is_under_200_mb(executable, venv):
    (packages,) = venv.glob("lib/*/site-packages")
    sizes = {
        package.name: sum(file.stat().st_size for file in [package, *package.rglob("*")])
        for package in packages.iterdir()
    }
    largest = ", ".join(f"{name} {sizes[name] / 1e6:.0f}" for name in sorted(sizes, key=sizes.get, reverse=True)[:6])
    assert sum(sizes.values()) < MAX_INSTALL_BYTES, f"{sum(sizes.values()) / 1e6:.0f} MB, of which {largest}"
