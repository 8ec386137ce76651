"""Packs, the agents that are shipped, and the Hub."""

import hashlib
import http.server
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading

import pytest
import yaml
from helpers import ROOT, call, config, contents, meta, same_tensors, scores, succeed, weights

import pixelplay
from pixelplay import UsageError

SHIPPED = sorted((ROOT / "pixelplay/_pretrained").iterdir())
CARTPOLE = "--env CartPole-v1 --steps 64 --rollout 8 --num-envs 2 --seed 3 --eval-episodes 2"


def _commands(pack):
    return [
        shlex.split(each) for each in re.findall(r"```sh\n(.*)", (pack / "README.md").read_text())
    ]


def test_a_pack_plays_as_its_run_and_its_card_trains_it_again(run, tmp_path, capsys):
    succeed("train_ppo", CARTPOLE, "--gamma 0.9 --no-normalize-input --run-dir", run)
    before, pack = contents(run), tmp_path / "pack"
    report = scores(tmp_path, run, "--checkpoint best --pack pack")
    assert contents(run) == before
    assert scores(tmp_path, pack) == report
    assert (pack / "replay.mp4").stat().st_size > 1000
    assert not any(str(tmp_path).encode() in content for content in contents(pack).values())
    card = yaml.safe_load((pack / "README.md").read_text().split("---")[1])
    (metric,) = card["model-index"][0]["results"][0]["metrics"]
    assert metric["value"] == f"{report['mean']:.2f} +/- {report['std']:.2f}"

    _, script, *flags = _commands(pack)[1]
    succeed(script, shlex.join(flags), "--run-dir again")
    assert config(tmp_path / "again") == config(run)
    assert same_tensors(weights(tmp_path / "again"), weights(pack))

    succeed("train_ppo", CARTPOLE, "--init-from pack --run-dir child")
    assert meta(tmp_path / "child")["parent"]["step"] == 64
    succeed("train_ppo", "--resume pack --checkpoint latest --run-dir branch")
    capsys.readouterr()
    assert call("train_ppo", "--resume pack --steps 1k") == 2
    assert call("test_agent", run, "--pack pack") == 2
    assert call("test_agent", run, "--pack other --max-episode-frames 10") == 2
    assert re.search(r"is a pack.*\n.*is not empty.*\n.*trained on", capsys.readouterr().err)


def test_a_pack_carries_the_users_code_which_another_user_must_name(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    for name in ("quantile_dqn.py", "batch_norm_encoder.py"):
        shutil.copy(ROOT / "examples" / name, work)
    (work / "packed_parts").mkdir()
    (work / "packed_parts/__init__.py").write_text("")
    shutil.copy(ROOT / "tests/toy_games.py", work / "packed_parts/toys.py")
    (work / "game.py").write_text(
        "from packed_parts.toys import Noise\ndef make(a): return Noise()"
    )
    (work / "wrap.py").write_text("def same(env): return env")
    own = {"env_kwargs": {"a": "`x`"}, "wrapper": "work/wrap.py:same", "resolution": "12x12"}
    own |= {"env": "work/game.py:make", "network": "work/batch_norm_encoder.py:make"}
    pixelplay.train("work/quantile_dqn.py", steps=8, replay_size=100, run_dir="run", **own)
    (work / "wrap.py").write_text("def same(game): return game")
    report = scores(tmp_path, "run --pack pack")
    assert "and that score: `code/wrap.py`" in (tmp_path / "pack/README.md").read_text()
    shutil.rmtree(work)
    pack = (tmp_path / "pack").rename(tmp_path / "received")
    assert not any(str(tmp_path).encode() in content for content in contents(pack).values())

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-user"))
    with pytest.raises(UsageError, match="have not named"):
        pixelplay.load(pack)
    command = [sys.executable, "-m", *_commands(pack)[0], "--json", "../theirs.json"]
    subprocess.run(command, cwd=pack, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    assert json.loads((tmp_path / "theirs.json").read_text())["episodes"] == report["episodes"]
    assert pixelplay.load(pack).step == meta(tmp_path / "run")["step"]


def test_the_shipped_agents_are_small_and_start_a_run(run):
    assert sum(len(content) for pack in SHIPPED for content in contents(pack).values()) < 5e6
    for pack in SHIPPED:
        assert pixelplay.load(f"pretrained:{pack.name}").step == meta(pack)["step"]
    flags = "--env doom:defend_the_line --preset doom --num-envs 1 --steps 1 --rollout 16"
    succeed(
        "train_ppo", flags, "--eval-every 0 --init-from pretrained:defend_the_center --run-dir", run
    )
    assert config(run)["init_from"] == meta(run)["parent"]["run"] == "pretrained:defend_the_center"
    with pytest.raises(UsageError, match="Did you mean defend_the_center"):
        pixelplay.load("pretrained:defend_the_centre")


@pytest.mark.slow
@pytest.mark.parametrize("pack", SHIPPED, ids=lambda pack: pack.name)
def test_a_shipped_agent_has_the_score_of_its_card(pack, tmp_path):
    mean, std = map(
        float, re.search(r"(\S+) \+/- (\S+)\n", (pack / "README.md").read_text()).groups()
    )
    played = scores(tmp_path, f"pretrained:{pack.name} --episodes 10 --seed 7")
    assert played["mean"] >= mean - std - 0.5


class _Hub(http.server.BaseHTTPRequestHandler):
    """The little of the Hub's interface that a download uses. It has one pack, lab/pole."""

    commit = "c" * 40

    def do_GET(self):
        path, pack = self.path.partition("?")[0], self.server.pack
        files = {str(file.relative_to(pack)): content for file, content in contents(pack).items()}
        body, headers = None, {"X-Repo-Commit": self.commit}
        if path.startswith("/api/models/lab/pole/tree/"):
            listed = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/models/lab/pole"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "lab/pole", "sha": self.commit, "siblings": siblings}).encode()
        elif found := re.fullmatch(r"/lab/pole/resolve/\w+/(.*)", path):
            body = files[found[1]]
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
        self.send_response(404 if body is None else 200)
        headers |= {"X-Error-Code": "RepoNotFound"} if body is None else {}
        for name, value in (headers | {"Content-Length": len(body or b"")}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if body and self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_pack_is_read_from_a_hub_and_then_without_it(run, tmp_path, monkeypatch):
    from huggingface_hub import constants

    succeed("train_ppo", CARTPOLE, "--run-dir", run)
    report = scores(tmp_path, run, "--pack pack")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.pack = tmp_path / "pack"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for name, value in {"XDG_CACHE_HOME": tmp_path / "cache", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        assert scores(tmp_path, "hf://lab/pole") == report
        with pytest.raises(UsageError, match="cannot fetch hf://lab/other"):
            pixelplay.load("hf://lab/other")
        server.shutdown()
    assert pixelplay.load("hf://lab/pole").step == meta(run)["step"]
