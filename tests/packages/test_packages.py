"""The packages in dist/, used from outside the checkout as a new user would use them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
DIST = ROOT / "dist"
CONDA = Path(sys.prefix).resolve()
CONDA_DOTNET = CONDA / "lib/dotnet/dotnet"
SYSTEM_DOTNET = shutil.which("dotnet", path=os.defpath)
VERSIONS = {
    package.get("Include"): package.get("Version")
    for package in ElementTree.parse(ROOT / "Directory.Packages.props").iter("PackageVersion")
}

pytestmark = pytest.mark.skipif(not DIST.is_dir(), reason="needs `make dist`")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder for projects. They reuse NuGet's cache, except for any older build of our own packages."""
    folder = tmp_path_factory.mktemp("new user")
    cache = run(CONDA_DOTNET, "nuget", "locals", "global-packages", "--list", "--force-english-output")
    (folder / "cached").mkdir()
    for package in Path(cache.partition(":")[2].strip()).iterdir():
        if not package.name.startswith("ovbridge"):
            (folder / "cached" / package.name).symlink_to(package)
    yield folder
    shutil.rmtree(folder)


def build(folder, name, *packages):
    """Build tests/packages/NAME/Program.cs as a new project, and return its assembly."""
    project = Path(shutil.copytree(HERE / name, folder / name))
    version = next(DIST.glob("*.whl")).name.split("-")[1]
    references = (f'<PackageReference Include="{p}" Version="{VERSIONS.get(p, version)}" />' for p in packages)
    (project / "App.csproj").write_text(f"""
        <Project Sdk="Microsoft.NET.Sdk">
          <PropertyGroup>
            <OutputType>Exe</OutputType>
            <TargetFramework>net10.0</TargetFramework>
            <ImplicitUsings>enable</ImplicitUsings>
            <NuGetAudit>false</NuGetAudit>
            <RestorePackagesPath>../packages</RestorePackagesPath>
            <RestoreFallbackFolders>../cached</RestoreFallbackFolders>
            <CreateHardLinksForCopyLocalIfPossible>true</CreateHardLinksForCopyLocalIfPossible>
          </PropertyGroup>
          <ItemGroup>{"".join(references)}</ItemGroup>
        </Project>""")
    run(CONDA_DOTNET, "build", "--source", DIST, "--output", "out", "--disable-build-servers", cwd=project)
    return project / "out/App.dll"


def run_alone(dotnet, app, model):
    """Run with no paths set, and check that the libraries came from the packages."""
    result = json.loads(run(dotnet, app, model, env={"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}, cwd="/"))
    mapped = {Path(line.split(maxsplit=5)[5]) for line in result["maps"].splitlines() if ".so" in line}
    assert not [path for path in mapped if "python" in path.name]
    ours = [path for path in mapped if path.name.startswith(("libovbridge", "libopenvino", "libtbb.", "libtorch"))]
    assert "libopenvino_intel_cpu_plugin.so" in {path.name for path in ours}
    assert [path for path in ours if not path.is_relative_to(app.parent.resolve())] == []
    return result


@pytest.fixture(scope="module")
def compiled(folder):
    app = build(folder, "compile", "OvBridge.TorchSharp", "OvBridge.Runtime.linux-x64", "libtorch-cpu-linux-x64")
    return run_alone(CONDA_DOTNET, app, folder / "model.xml")


@pytest.fixture(scope="module")
def loader(folder):
    return build(folder, "load", "OvBridge", "OvBridge.Runtime.linux-x64")


def test_a_new_project_compiles_a_torchsharp_model(compiled):
    assert compiled["replays"] == 1
    assert compiled["output"] == pytest.approx(compiled["eager"], abs=1e-5)


@pytest.mark.parametrize("dotnet", [CONDA_DOTNET, SYSTEM_DOTNET], ids=["conda", "system"])
def test_a_new_project_runs_a_file_without_libtorch(folder, compiled, loader, dotnet):
    if not dotnet or "Microsoft.NETCore.App 10." not in run(dotnet, "--list-runtimes"):
        pytest.skip("the system has no .NET 10")
    result = run_alone(dotnet, loader, folder / "model.xml")
    assert result["output"] == pytest.approx(compiled["eager"], abs=1e-5)
    assert "CPU" in result["devices"]
    assert "libtorch" not in result["maps"]


def test_the_wheel_runs_a_file_without_torch(folder, compiled):
    (wheel,) = DIST.glob("ovbridge-*-py3-none-linux_*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    script = """if True:
        import sys, numpy, ovbridge
        output = ovbridge.load("model.xml")(numpy.float32([[1, -2, 3, -4]]))
        assert "torch" not in sys.modules
        assert ovbridge.__file__.startswith(sys.argv[1])
        print(output[0].tolist())"""
    output = run(sys.executable, "-c", script, folder / "site", env={"PYTHONPATH": str(folder / "site")}, cwd=folder)
    assert json.loads(output) == pytest.approx(compiled["eager"], abs=1e-5)


def test_every_library_looks_only_beside_itself(tmp_path):
    libraries = 0
    for package in [*DIST.glob("*.whl"), *DIST.glob("*.nupkg")]:
        with zipfile.ZipFile(package) as archive:
            for name in archive.namelist():
                if ".so" in Path(name).suffixes:
                    library = Path(archive.extract(name, tmp_path))
                    assert run("patchelf", "--print-rpath", library).strip() in ("$ORIGIN", "$ORIGIN/."), name
                    library.unlink()
                    libraries += 1
    assert libraries > 10
