"""The base commit is its old self, or says why it is not."""

import hashlib
import os
import subprocess
import sys

import pytest

from nofluke import UsageError
from nofluke.lifecycle.checkout import base_checkout
from nofluke.lifecycle.dependencies import TargetPlaces
from nofluke.store.worktree import remove_abandoned_worktrees


def said(base, line):
    done = subprocess.run(
        line, shell=True, cwd=base.folder, env=base.environment, capture_output=True, text=True
    )
    return " ".join((done.stdout + done.stderr).split())


def doubts(base):
    return [(doubt.kind, doubt.detail) for doubt in base.doubts]


def program(project, name, word):
    project.write(name, f"#!/bin/sh\necho {word}\n").chmod(0o755)


def test_it_starts_in_the_matching_folder_with_the_ignored_inputs_and_no_cache(here, monkeypatch):
    here.write(".gitignore", ".env\ndata/\n.cache/\n")
    here.write("service/policy", "old")
    commit = here.commit()
    here.write("service/policy", "new")
    for name in (".env", "data/table.csv", ".cache/replies", "new_prompt.md"):
        here.write(f"service/{name}", " given")
    monkeypatch.chdir("service")

    with base_checkout(commit) as base:
        assert said(base, "cat policy .env data/table.csv") == "old given given"
        assert sorted(path.name for path in base.folder.iterdir()) == [".env", "data", "policy"]
        assert doubts(base) == []


def test_every_way_to_a_tracked_file_leads_to_its_own(here, monkeypatch, tmp_path):
    outside = type(here)(tmp_path / "outside")

    def write(word):
        program(here, "tools/on-path", word)
        program(here, "cli/linked", word)
        here.write("prompts/system", f"{word} ")
        here.write("packages/core/word", f"{word} ")
        for package in ("lib/on_path", "editable/mapped", "source/copied"):
            here.write(f"{package}/__init__.py", "")
            here.write(f"{package}/word", word)

    here.write(".gitignore", "node_modules\n")
    write("old")
    (here.path / "absolute").symlink_to(here.path / "prompts/system")
    commit = here.commit()
    write("new")
    here.write("node_modules/library/word", "shared")
    (here.path / "node_modules/core").symlink_to("../packages/core")
    outside.write("site/copied/__init__.py", "")
    outside.write("site/copied/word", "new")
    outside.write(
        "site/sitecustomize.py",
        "import sys, importlib.machinery as m\n"
        "class Editable:\n"
        "    def find_spec(name, *_):\n"
        f"        return m.PathFinder.find_spec(name, [{str(here.path / 'editable')!r}])\n"
        "sys.meta_path.append(Editable)\n",
    )
    (outside.path / "linked").symlink_to(here.path / "cli/linked")
    monkeypatch.setenv("PATH", f"{here.path}/tools:{outside.path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{here.path}/lib:{outside.path}/site")
    monkeypatch.setenv("PROMPTS", f"{here.path}/prompts")
    data = "from importlib.resources import files\nfor name in 'on_path', 'mapped', 'copied': "
    data += "print(files(name).joinpath('word').read_text())"

    with base_checkout(commit) as base:
        assert said(base, f'python -c "{data}"') == "old old old"
        assert said(base, "on-path; linked; cat $PROMPTS/system absolute") == "old old old old"
        assert said(base, "cd node_modules; cat core/word library/word") == "old shared"
        assert doubts(base) == []


def test_todays_builds_are_named_and_doubted_if_known_to_run(here, monkeypatch, tmp_path, capsys):
    here.write(".gitignore", "build/\ndist/\n")
    for word in ("old", "new"):
        for folder in ("src/native", "../site/native"):
            here.write(f"{folder}/__init__.py", f"WORD = {word!r}")
        here.commit()
    program(here, "build/agent", "new")
    for name in ("dist/unused.whl", "../site/native/fast.so", "plugins/added.py"):
        here.write(name, "")
    monkeypatch.syspath_prepend(tmp_path / "site")
    plugin = f"import sys; sys.path.append('{here.path}/plugins'); import added"

    with base_checkout(
        "HEAD~", None, TargetPlaces("command", (here.path / "build/agent",))
    ) as base:
        assert doubts(base) == [("todays_code", "build"), ("todays_code", "src/native")]
        assert "base commit has no module named 'added'" in said(base, f'python -c "{plugin}"')
    assert "given today's build, dist" in capsys.readouterr().err.replace(" and ", ", ")


def test_base_setup_builds_its_own_and_leaves_todays_alone(here):
    here.write(".gitignore", "build/\nindex.json\nnode_modules\n")
    here.write("source", "old")
    commit = here.commit()
    for name in ("source", "build/agent", "index.json", "node_modules/tool"):
        here.write(name, "new")
    setup = "test -f node_modules/tool && mkdir build && cp source build/agent && "
    setup += "test source -nt index.json && cp source index.json"

    with base_checkout(commit, setup) as base:
        assert (said(base, "cat build/agent index.json"), doubts(base)) == ("oldold", [])
    assert (here.path / "index.json").read_text() == "new"
    with (
        pytest.raises(UsageError, match="base_setup exited with code 7"),
        base_checkout(commit, "exit 7"),
    ):
        pass
    assert len(here.git("worktree", "list").splitlines()) == 1


def test_it_has_its_own_submodules_or_says_that_it_lacks_them(here, tmp_path):
    library = type(here)(tmp_path / "library")
    library.write("word", "old")
    library.commit()
    here.commit()
    here.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "vendor")
    commit = here.commit()
    here.git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor")
    here.git("commit", "-m", "Point at a commit that is gone")
    here.write("vendor/word", "new")

    with base_checkout(commit) as base:
        assert (said(base, "cat vendor/word"), doubts(base)) == ("old", [])
        assert base.changed == ["vendor/word"]
    with base_checkout(here.git("rev-parse", "HEAD")) as base:
        assert doubts(base) == [("moved", "vendor")]


def test_it_has_its_own_lfs_files_or_says_that_it_lacks_them(here):
    here.write(".gitattributes", "*.bin filter=lfs\n")
    digests = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("same", "old", "gone")}
    for name, digest in digests.items():
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 4\n"
        here.write(f"{name}.bin", pointer)
    commit = here.commit()
    here.write(
        ".git/lfs/objects/{0:.2}/{1:.2}/{0}".format(digests["old"], digests["old"][2:]), "old"
    )
    for name in digests:
        here.write(f"{name}.bin", "same")

    with base_checkout(commit) as base:
        assert said(base, "cat same.bin old.bin") == "sameold"
        assert doubts(base) == [("moved", "gone.bin")]


def test_a_filter_finds_its_key_in_the_users_git_folder_or_git_says_why_not(here):
    here.commit()
    key = here.write(".git/key", "")
    here.git("config", "filter.vault.smudge", 'test -f "$(git rev-parse --git-dir)/key" && rev')
    here.git("config", "filter.vault.clean", "rev")
    here.git("config", "filter.vault.required", "true")
    here.write(".gitattributes", "secret filter=vault\n")
    here.write("secret", "plain\n")
    commit = here.commit()

    with base_checkout(commit) as base:
        assert said(base, "cat secret; git ls-files") == "plain .gitattributes secret"
    key.unlink()
    with (
        pytest.raises(UsageError, match="secret: smudge filter vault failed"),
        base_checkout(commit),
    ):
        pass


def test_an_installed_or_ignored_copy_of_a_changed_file_is_doubted(here):
    here.write(".gitignore", "node_modules\n*.out\n")
    for word in ("old", "new"):
        for folder in ("packages/core", "node_modules/@acme/core"):
            here.write(f"{folder}/package.json", '{"name": "@acme/core"}')
            here.write(f"{folder}/lib/index.js", word)
        for name in ("prompt", "prompt.out"):
            here.write(name, f"{word} prompt")
        here.write("other.out", "its prompt")
        here.commit()

    with base_checkout("HEAD~") as base:
        copies = ("node_modules/@acme/core/lib/index.js", "prompt.out")
        assert doubts(base) == [("todays_code", name) for name in copies]


USE_THE_BASE = """
import os, subprocess, sys
from nofluke.lifecycle.checkout import base_checkout
with base_checkout("HEAD") as base:
    subprocess.run(["git", "reset", "-q", "--hard"], cwd=base.folder, env=base.environment)
    if "die" in sys.argv:
        os.kill(os.getpid(), 9)
"""


def test_in_a_git_hook_it_leaves_the_index_alone(here, tmp_path):
    here.write("notes", "1")
    here.commit()
    (tmp_path / "hook.py").write_text(USE_THE_BASE)
    here.write(".git/hooks/pre-commit", f"#!/bin/sh\npython {tmp_path}/hook.py\n").chmod(0o755)
    here.write("notes", "2")

    here.git("commit", "-am", "two")

    assert here.git("show", "HEAD:notes") == "2"


def test_a_killed_runs_worktree_is_removed_and_a_live_one_is_not(here):
    commit = here.commit()

    with base_checkout(commit) as live:
        subprocess.run([sys.executable, "-c", USE_THE_BASE, "die"])
        before = here.git("worktree", "list").splitlines()
        remove_abandoned_worktrees(here.path)

        assert (len(before), len(here.git("worktree", "list").splitlines())) == (3, 2)
        assert [os.path.lexists(line.split()[0]) for line in before].count(False) == 1
        assert live.root.is_dir()


def test_a_file_that_is_not_yet_added_is_lent_only_if_the_base_names_it(here):
    here.write("agent.sh", "cat fetched.csv")
    commit = here.commit()
    here.write("fetched.csv", "rows")
    here.write("test_new.py", "")

    with base_checkout(commit) as base:
        assert not (base.root / "test_new.py").exists()
        assert (said(base, "sh agent.sh"), base.supplies.lent) == ("rows", {"fetched.csv"})
