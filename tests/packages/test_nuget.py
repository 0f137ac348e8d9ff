"""The NuGet packages, in new projects."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packages import CONDA, DIST, ROOT, libraries_in, needs_dist, only, run

HERE = Path(__file__).parent
RUNTIME = "OvBridge.Runtime.linux-x64"
CONDA_DOTNET = CONDA / "lib/dotnet/dotnet"
SYSTEM_DOTNET = shutil.which("dotnet", path=os.defpath)
VERSIONS = {
    package.get("Include"): package.get("Version")
    for package in ElementTree.parse(ROOT / "Directory.Packages.props").iter("PackageVersion")
}

pytestmark = needs_dist


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder for projects. They reuse NuGet's cache, except for any older build of our own packages."""
    folder = tmp_path_factory.mktemp("projects") / "new user é"
    cache = run(CONDA_DOTNET, "nuget", "locals", "global-packages", "--list", "--force-english-output")
    (folder / "cached").mkdir(parents=True)
    for package in Path(cache.partition(":")[2].strip()).iterdir():
        if not package.name.startswith("ovbridge"):
            (folder / "cached" / package.name).symlink_to(package)
    yield folder
    shutil.rmtree(folder)


def build(folder, name, framework, *packages):
    """Build tests/packages/NAME/Program.cs as a new project, and return its assembly."""
    project = Path(shutil.copytree(HERE / name, folder / name))
    version = next(DIST.glob("*.whl")).name.split("-")[1]
    references = (f'<PackageReference Include="{p}" Version="{VERSIONS.get(p, version)}" />' for p in packages)
    (project / "App.csproj").write_text(f"""
        <Project Sdk="Microsoft.NET.Sdk">
          <PropertyGroup>
            <OutputType>Exe</OutputType>
            <TargetFramework>{framework}</TargetFramework>
            <RollForward>Major</RollForward>
            <UseAppHost>false</UseAppHost>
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
    mapped = libraries_in(result["maps"])
    assert not [path for path in mapped if "python" in path.name]
    ours = [path for path in mapped if path.name.startswith(("libovbridge", "libopenvino", "libtbb.", "libtorch"))]
    assert "libopenvino_intel_cpu_plugin.so" in {path.name for path in ours}
    assert [path for path in ours if not path.is_relative_to(app.parent.resolve())] == []
    return result


@pytest.fixture(scope="module")
def compiled(folder):
    app = build(folder, "compile", "net10.0", "OvBridge.TorchSharp", RUNTIME, "libtorch-cpu-linux-x64")
    return run_alone(CONDA_DOTNET, app, folder / "model.xml")


@pytest.fixture(scope="module")
def loader(folder):
    return build(folder, "load", "net8.0", "OvBridge", RUNTIME)


def test_a_new_project_compiles_a_torchsharp_model(compiled):
    assert compiled["replays"] == 1
    assert compiled["output"] == pytest.approx(compiled["eager"], abs=1e-5)


@pytest.mark.parametrize("dotnet", [CONDA_DOTNET, SYSTEM_DOTNET], ids=["conda", "system"])
def test_a_new_project_runs_a_file_without_libtorch(folder, compiled, loader, dotnet):
    if not dotnet or not re.search(r"NETCore.App ([89]|\d\d)\.", run(dotnet, "--list-runtimes")):
        pytest.skip("the system has no .NET 8 or later")
    result = run_alone(dotnet, loader, folder / "model.xml")
    assert result["output"] == pytest.approx(compiled["eager"], abs=1e-5)
    assert "CPU" in result["devices"]
    assert "libtorch" not in result["maps"]


def test_the_packages_have_documentation_and_licences():
    def names(package):
        with zipfile.ZipFile(only(f"{package}.[0-9]*.nupkg")) as archive:
            return set(archive.namelist())

    for package in ("OvBridge", "OvBridge.TorchSharp"):
        assert {f"lib/net8.0/{package}.dll", f"lib/net8.0/{package}.xml", "README.md"} <= names(package)
        assert not any("openvino" in name for name in names(package))
    assert {"licenses/libopenvino/LICENSE", "licenses/libstdc++/GPL-3.0.txt"} <= names(RUNTIME)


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
