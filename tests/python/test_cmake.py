"""What configuring does for those who build from source."""

import re
import subprocess

from support import ROOT

PARENT = """
cmake_minimum_required(VERSION 3.25)
project(parent VERSION 7 LANGUAGES CXX)
file(WRITE ${CMAKE_BINARY_DIR}/main.cpp "int main() {}")
if(WITH)
  add_subdirectory(${WITH} anyweights)
endif()
add_executable(parent ${CMAKE_BINARY_DIR}/main.cpp)
"""


def configure(source, build, *flags):
    command = ["cmake", "-G", "Ninja", "-S", source, "-B", build, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_parent_project_keeps_its_settings(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PARENT)

    def settings(name, *flags):
        build = tmp_path / name
        done = configure(tmp_path, build, *flags)
        assert done.returncode == 0, done.stderr
        cache = re.findall(
            r"^CMAKE_\w+:(?!INTERNAL).*", (build / "CMakeCache.txt").read_text(), re.M
        )
        commands = subprocess.check_output(["ninja", "-C", build, "-t", "commands", "parent"])
        subprocess.run(["cmake", "--install", build, "--prefix", build / "prefix"], check=True)
        assert not (build / "prefix").exists()
        assert not (build / "compile_commands.json").exists()
        return [text.replace(str(build), "") for text in (*cache, commands.decode())]

    assert settings("with", f"-DWITH={ROOT}") == settings("without")


def test_all_missing_libraries_are_listed_at_once(tmp_path):
    nowhere = [
        f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")
    ]
    done = configure(ROOT, tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", *nowhere)
    assert done.returncode != 0
    assert done.stderr.count("CMake Error") == 1

    def listed(command):
        return set(re.search(f"{command} (.*)", done.stderr)[1].split())

    script = [ROOT / "scripts/install-packages", "--list", "build"]
    of_debian = subprocess.check_output(script, text=True).split()
    assert listed("apt-get install") == {name for name in of_debian if name.endswith("-dev")}
    of_conda = re.findall(r"^  - ([\w-]+)", (ROOT / "environment.yml").read_text(), re.M)
    assert listed("conda install -c conda-forge") < set(of_conda)
    assert {"cli11", "isa-l", "rapidjson"} < listed("brew install")
