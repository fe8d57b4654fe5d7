"""ckpt works from the .deb, from a moved tree and through FetchContent, outside the checkout."""

import os
import re
import shutil
import subprocess

import pytest
from harness import BUILD, EVICTED, SOURCE, TOOLS, lacking, require

BUILD_PATIENCE = 1800
SUBCOMMANDS = ["run", "restart", "save", "inspect", "verify", "diff", "core", "compile", "doctor"]


def package(box, generator, pattern):
    output = box.root / "packages"
    subprocess.run(["cpack", "-G", generator, "-B", output], cwd=BUILD, check=True)
    (made,) = output.glob(pattern)
    return made


def copy_project(box):
    for name in ("job.c", "CMakeLists.txt"):
        box.write(name, (SOURCE / "tests" / "packaging" / name).read_bytes())


def check_linked(box, program):
    assert box.run(program, "-_ckpt", "linked.ckpt", status=EVICTED).stdout_text == "started\n"
    assert box.run(program, "-_restart", "linked.ckpt").stdout_text == "resumed 1\n"


def check_installation(box, prefix):
    """Uses nothing but what is under `prefix`."""
    box.env["PATH"] = f"{prefix}/bin:{TOOLS}/usr/bin:/bin"
    box.env["PKG_CONFIG_PATH"] = f"{prefix}/lib/pkgconfig"
    job = box.start_scenario("inspected", "threads")
    box.evict(job)
    box.finish_scenario(box.restart())

    copy_project(box)
    box.run("sh", "-c", "cc job.c $(pkg-config --cflags --libs ckpt) -o by_pkg_config")
    box.run("ckpt", "compile", "cc", "job.c", "-o", "by_compile")
    box.run("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    box.run("cmake", "--build", "build")
    for program in ("./by_pkg_config", "./by_compile", "build/job", "build/static_job"):
        check_linked(box, program)


def test_the_installed_tree_works_wherever_it_is_moved(box):
    prefix = shutil.copytree(box.prefix, box.root / "elsewhere")
    check_installation(box, prefix)
    dynamic = subprocess.check_output(["readelf", "-d", prefix / "bin" / "ckpt"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(lib[^.]*)\.", dynamic))
    if not TOOLS:  # conda-forge has some of the libraries only in shared form.
        assert needed <= {"libc", "libm", "libdl", "libpthread", "librt"}


def test_the_module_file_finds_the_installed_tree(box):
    tree = box.mkdir("modules")
    (tree / "ckpt").symlink_to(next((box.prefix / "share/modulefiles/ckpt").iterdir()))
    script = 'eval "$("$0" sh load ckpt)" && command -v ckpt && pkg-config --exists ckpt'
    for modules in (box.prefix / "share/modulefiles", tree):
        env = {"MODULEPATH": str(modules), "PATH": f"{TOOLS}/usr/bin:/bin"}
        loaded = box.run("sh", "-c", script, require("modulecmd"), env=env)
        assert loaded.stdout_text == f"{box.ckpt}\n"


def test_the_deb_works_once_dpkg_has_installed_it(box):
    require("dpkg-shlibdeps")
    deb = package(box, "DEB", "*.deb")
    assert "libc6" in subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)
    root = box.mkdir(box.root / "root")
    box.run("mkdir", "-p", root / "var/lib/dpkg/updates")
    private = [f"--root={root}", f"--log={root}/log", "--force-not-root,bad-path,script-chrootless"]
    # The package's scripts call ldconfig, which must leave the host's cache alone.
    box.write("ldconfig", "#!/bin/sh\n", 0o755)
    tools = {"PATH": f"{box.dir}:/usr/bin:/bin"}
    # The private root has no record of the host's libc.
    box.run("dpkg", *private, "--force-depends", "--install", deb, env=tools)
    check_installation(box, root / "usr")
    box.run("dpkg", *private, "--purge", "ckpt", env=tools)
    assert not (root / "usr").exists()


def test_fetch_content_builds_the_library_from_a_git_url(box):
    git = require("git")
    if not (SOURCE / ".git").exists():
        lacking("a git checkout")
    # A repository of the files as they are now, committed or not.
    origin = box.mkdir(box.root / "origin")
    listing = [git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=SOURCE, text=True).split("\0"):
        if (SOURCE / name).is_file():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, origin / name)
    box.run(git, "init", "--initial-branch=main", cwd=origin)
    box.run(git, "add", ".", cwd=origin)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    box.run(git, *identity, "commit", "--message=Snapshot", cwd=origin)

    copy_project(box)
    box.run("cmake", "-S", ".", "-B", "build", f"-DCKPT_URL=file://{origin}")
    build = ["cmake", "--build", "build", "--target", "job", "--parallel", os.cpu_count()]
    box.run(*build, patience=BUILD_PATIENCE)
    check_linked(box, "build/job")
    assert not (box.dir / "build" / "CPackConfig.cmake").exists()


def options_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def offered(box, *words):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ckpt ckpt; '
    script += 'echo "${COMPREPLY[@]}"'
    completion = box.prefix / "share/bash-completion/completions/ckpt"
    return box.run("bash", "-c", script, completion, "ckpt", *words).stdout_text.split()


def manual(box, section):
    page = box.prefix / f"share/man/man{section}/ckpt.{section}"
    shown = box.run(require("groff"), "-man", "-Tascii", "-P-cbou", "-ww", page)
    assert shown.stderr_text == ""
    return shown.stdout_text


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_the_manual_and_completion_know_what_help_knows(box, subcommand):
    help_text = box.run("ckpt", subcommand, "--help").stdout_text
    assert f"ckpt {subcommand}" in manual(box, 1)
    assert options_in(help_text) <= options_in(manual(box, 1))
    assert subcommand in offered(box, subcommand[:3])
    if subcommand != "compile":
        listed = re.findall(r"^ +(?:-\w, ?)?(--[a-z-]+)", help_text, re.MULTILINE)
        assert listed and set(listed) <= set(offered(box, subcommand, "--"))


def test_completion_offers_values_and_leaves_the_jobs_own_arguments_alone(box):
    assert offered(box, "restart", "--ids", "k") == ["keep"]
    assert "sleep" in offered(box, "run", "--", "slee")
    assert offered(box, "run", "--", "sleep", "--") == []


def test_the_library_manual_has_every_function(box):
    header = (box.prefix / "include" / "ckpt.h").read_text()
    functions = re.findall(r"^\w.* (ckpt\w*)\(", header, re.MULTILINE)
    page = manual(box, 3)
    assert functions and all(f"{function}(" in page for function in functions)


def test_every_version_is_the_same(box):
    paths = {"PKG_CONFIG_PATH": f"{box.prefix}/lib/pkgconfig"}
    version = box.run("pkg-config", "--modversion", "ckpt", env=paths).stdout_text.strip()
    assert version in box.run("ckpt", "--version").stdout_text.split()
    assert f"ckpt {version}" in manual(box, 1)
