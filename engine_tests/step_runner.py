"""Runs GitHub workflow files here, one job at a time, against the stand-in for GitHub's API.

`run:` steps are executed. Checkouts and artifacts are imitated, and an action or a key that is not known is an error.
"""

import json
import re
import shutil
import subprocess
from collections import ChainMap
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import yaml

INSTALL = "exec bash ci/install-tunegate.sh"
_TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|[A-Za-z_][\w.-]*\(?")
_PYTHON = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}
_SHELLS = {None: ["bash", "-e"], "bash": ["bash", "--noprofile", "--norc", "-eo", "pipefail"]}
_STEP_KEYS = {"id", "if", "run", "shell", "env", "uses", "with", "continue-on-error"}
_JOB_KEYS = {"needs", "if", "strategy", "concurrency", "runs-on", "timeout-minutes", "permissions", "env", "outputs"}
_JOB_KEYS |= {"steps", "uses", "with"}


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(["git", *identity, *map(str, args)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def evaluate(expression, context):
    """What is not set is empty, which GitHub compares as it does null."""

    def look_up(name):
        value = context
        for key in name.split("."):
            value = value.get(key, "") if value else ""
        return value

    def in_python(match):
        token = match[0]
        if token[0].isalpha() and token not in _PYTHON and not token.endswith("("):
            return f"look_up({token!r})"
        return _PYTHON.get(token, token)

    functions = {"fromJSON": json.loads, "toJSON": json.dumps, "startsWith": str.startswith, "look_up": look_up}
    functions |= {"always": lambda: True, "cancelled": lambda: False}
    return eval(_TOKEN.sub(in_python, expression).strip(), functions)


def filled(value, context):
    if isinstance(value, dict):
        return {key: filled(each, context) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{([^}]*)\}\}", lambda match: _text(evaluate(match[1], context)), value)


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _is_due(job_or_step, context, *, all_went_well):
    condition = job_or_step.get("if", "true").removeprefix("${{").removesuffix("}}")
    if not all_went_well and "always()" not in condition and "cancelled()" not in condition:
        return False
    return bool(evaluate(condition, context))


def _listed(value):
    return [value] if isinstance(value, str) else value


@dataclass
class Job:
    name: str
    matrix: dict
    group: str = ""
    result: str = "queued"
    outputs: dict = field(default_factory=dict)
    in_api: dict = field(default_factory=dict)


def _result_of(jobs):
    results = {job.result for job in jobs}
    assert "queued" not in results, f"GitHub would wait a day for a runner: {jobs}"
    return next((result for result in ("failure", "cancelled", "success") if result in results), "skipped")


class Actions:
    """`origin` is a bare repository, whose branch main has the workflows. `labels` are those of the only runner."""

    def __init__(self, github, origin, folder, labels, env):
        self._github, self._origin, self._folder, self._labels, self._env = github, origin, folder, set(labels), env
        self._workspace, self._temp = folder / "workspace", folder / "temp"
        self._run_ids = count(1)
        self._installed_path = ""
        self._jobs = []
        self.executed = set()
        self.before_job = {}  # functions, by the job's name

    def _workflow(self, name):
        return yaml.safe_load(git(self._origin, "show", f"main:.github/workflows/{name}"))

    def run_steps(self):
        """Of every workflow, as `executed` names them."""
        steps = set()
        for file in git(self._origin, "ls-tree", "--name-only", "main:.github/workflows").split():
            for name, job in self._workflow(file)["jobs"].items():
                steps |= {(file, name, index) for index, step in enumerate(job.get("steps", ())) if "run" in step}
        return steps

    def trigger(self, file, event_name, event, sha=None):
        """Gives the result of each job that ran, by its name and its hardware marker."""
        triggers = self._workflow(file)[True]  # YAML reads `on` as true
        assert event_name in triggers
        if event_name == "pull_request_target":
            assert event["action"] in triggers[event_name]["types"]
        event = event | {"repository": {"default_branch": "main"}}
        github = {"event": event, "event_name": event_name, "ref_name": "main", "run_id": str(next(self._run_ids))}
        github["sha"] = sha or git(self._origin, "rev-parse", "main")
        self._jobs, self._github.jobs = [], {github["run_id"]: []}
        shutil.rmtree(self._folder / "artifacts", ignore_errors=True)
        self._run_workflow(file, {"github": github, "inputs": event.get("inputs", {})})
        _result_of(self._jobs)
        return {f"{job.name} {job.matrix.get('marker', '')}".strip(): job.result for job in self._jobs}

    def uploaded(self, pattern):
        """By the last run."""
        return list((self._folder / "artifacts").glob(pattern))

    def _run_workflow(self, file, context, granted=None):
        started = {}
        for name, definition in self._workflow(file)["jobs"].items():
            assert definition.keys() <= _JOB_KEYS
            for scope, level in definition.get("permissions", {}).items():
                assert granted is None or granted.get(scope) in (level, "write"), f"{name} is not granted {scope}"
            needs = {}
            for needed in _listed(definition.get("needs", [])):
                outputs = ChainMap(*(job.outputs for job in started[needed]))
                needs[needed] = {"result": _result_of(started[needed]), "outputs": outputs}
            all_went_well = all(needed["result"] == "success" for needed in needs.values())
            started[name], inner = [], context | {"needs": needs}
            if _is_due(definition, inner, all_went_well=all_went_well):
                for matrix in _matrices(definition, inner):
                    started[name].append(self._start(file, name, definition, inner | {"matrix": matrix}))
        return _result_of([job for jobs in started.values() for job in jobs])

    def _start(self, file, name, definition, context):
        job = Job(name, context["matrix"])
        if "uses" in definition:
            inner = {"github": context["github"], "inputs": filled(definition["with"], context)}
            job.result = self._run_workflow(Path(definition["uses"]).name, inner, definition["permissions"])
            return job
        concurrency = filled(definition.get("concurrency", {}), context)
        job.group = concurrency.get("group", "")
        for other in self._jobs:
            if other.result == "queued" and other.group == job.group and concurrency.get("cancel-in-progress"):
                other.result, other.in_api["status"] = "cancelled", "completed"
        job.in_api = {"status": "queued", "labels": _listed(filled(definition["runs-on"], context))}
        self._jobs.append(job)
        self._github.jobs[context["github"]["run_id"]].append(job.in_api)
        if self._labels.issuperset(job.in_api["labels"]):
            job.in_api |= {"status": "in_progress", "runner_name": "here"}
            self.before_job.get(name, lambda: None)()
            self._run_job(file, job, definition, context)
            job.in_api["status"] = "completed"
        return job

    def _run_job(self, file, job, definition, context):
        self._clean()
        token = f"{file}-{job.name}"
        self._github.tokens[token] = definition.get("permissions", {})
        github, steps = context["github"] | {"token": token}, {}
        context = context | {"github": github, "runner": {"temp": str(self._temp)}, "steps": steps}
        (self._temp / "event.json").write_text(json.dumps(github["event"]))
        variables = {"API_URL": self._github.url, "SERVER_URL": self._github.url, "REPOSITORY": "org/repo"}
        variables |= {"RUN_ID": github["run_id"], "RUN_ATTEMPT": "1", "REF_NAME": github["ref_name"]}
        variables |= {name: str(self._temp / name) for name in ("OUTPUT", "PATH", "STEP_SUMMARY")}
        variables["EVENT_PATH"] = str(self._temp / "event.json")
        env = self._env | {f"GITHUB_{name}": value for name, value in variables.items()}
        env |= {"RUNNER_TEMP": str(self._temp), **filled(definition.get("env", {}), context)}
        job.result = "success"
        for index, step in enumerate(definition["steps"]):
            assert step.keys() <= _STEP_KEYS
            if not _is_due(step, context, all_went_well=job.result == "success"):
                continue
            step = filled(step, context)
            if "uses" in step:
                self._imitate(step["uses"].partition("@")[0], step["with"], github)
                continue
            status = self._run_step((file, job.name, index), step, env)
            lines = (self._temp / "OUTPUT").read_text().splitlines()
            steps[step.get("id")] = {"outputs": dict(line.split("=", 1) for line in lines)}
            if status and not step.get("continue-on-error"):
                job.result = "failure"
        job.outputs = filled(definition.get("outputs", {}), context)

    def _clean(self):
        """As for a new job, but the virtual environment stays, so only the first install fetches its packages."""
        shutil.rmtree(self._workspace, ignore_errors=True)
        self._workspace.mkdir(parents=True)
        self._temp.mkdir(exist_ok=True)
        shutil.rmtree(self._temp / "results", ignore_errors=True)
        for name in ("PATH", "STEP_SUMMARY"):
            (self._temp / name).write_text("")

    def _run_step(self, key, step, env):
        (self._temp / "OUTPUT").write_text("")
        added = self._temp / "PATH"
        if step["run"] == INSTALL and key in self.executed:
            added.write_text(self._installed_path)
            return 0
        env = {name: _text(value) for name, value in (env | step.get("env", {})).items()}
        env["PATH"] = ":".join([*added.read_text().splitlines(), env["PATH"]])
        print(f"--- {key}: {step['run']}", flush=True)
        status = self._execute([*_SHELLS[step.get("shell")], "-c", step["run"]], env)
        self.executed.add(key)
        if step["run"] == INSTALL:
            assert status == 0, "tunegate was not installed"
            self._installed_path = added.read_text()
        return status

    def _execute(self, command, env):
        return subprocess.run(command, cwd=self._workspace, env=env, stdin=subprocess.DEVNULL).returncode

    def _imitate(self, action, inputs, github):
        path, artifacts = self._workspace / inputs.get("path", ""), self._folder / "artifacts"
        if action == "actions/checkout":
            self._check_out(path, inputs, github)
        elif action == "actions/upload-artifact":
            if path.exists():
                shutil.copytree(path, artifacts / inputs["name"], ignore=shutil.ignore_patterns(".*"))
        else:
            assert action == "actions/download-artifact"
            assert inputs["merge-multiple"]
            for artifact in artifacts.glob(inputs["pattern"]):
                shutil.copytree(artifact, path, dirs_exist_ok=True)

    def _check_out(self, path, inputs, github):
        commit = inputs.get("ref") or github["sha"]
        if self._github.fork and inputs.get("ref") == self._github.sha and "pull_request" in github["event"]:
            assert inputs.get("allow-unsafe-pr-checkout"), "actions/checkout refuses a fork's commit"
        path.mkdir(parents=True, exist_ok=True)
        git(path, "init")
        git(path, "remote", "add", "origin", self._origin.as_uri())
        if inputs.get("fetch-depth") == 0:
            git(path, "fetch", "origin")
        else:
            git(path, "fetch", "--depth=1", "origin", commit)
        git(path, "checkout", "--detach", commit)


def _matrices(definition, context):
    if "strategy" not in definition:
        return [{}]
    ((name, values),) = filled(definition["strategy"]["matrix"], context).items()
    assert values, "GitHub refuses an empty matrix"
    return values if name == "include" else [{name: value} for value in values]
