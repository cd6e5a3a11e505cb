import json
import xml.etree.ElementTree as ET

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.sessions import HEAD
from tests.support.stored import run_folder
from tunegate import Arm
from tunegate.experiment.arms import Experiment
from tunegate.system import children, redaction
from tunegate.system.redaction import HIDDEN, redact, redact_text

KEY = "hunter2-Zq81x"


@pytest.mark.parametrize(
    "text",
    [
        *("NGC_KEY={}", "TOKEN={}", "DB_PASS={}", "env HF_TOKEN={} vllm", "MYSQL_PWD='{}'", "api_key=['{}']"),
        *("--api-key {}", "--api-key={}", "-hft {}", "--hf-token {} -np 1", "password: {}", "X-Api-Key: {}"),
        *("http://me:{}@proxy:3128", "/v1?a=1&token={}", "/v1?key={}", "Authorization: Basic {}", "Bearer {}"),
        *('{{"hf_token": "{}"}}', '{{\\"apiKey\\":\\"{}\\"}}', "tokenizer_args='api_key={}'", "sk-{0}{0}"),
        *("HF_TOKEN_READ={}", "GITHUB_PAT={}", "KEY={}", "Authorization=Token {}", "http://me:a/{}@proxy"),
        *("password = {}", '"api_key" : "{}"', "bearer {}", "Invalid API key: {}", "api_key=['{0}', '{0}']"),
    ],
)
def test_a_secret_is_told_by_its_name_or_shape(text):
    hidden = redact_text(text.format(KEY))
    assert ("hunter2" in hidden, HIDDEN in hidden, redact_text(hidden)) == (False, True, hidden)


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=2048, tokenizer='google/gemma-4', max_total_num_tokens=106600, tokenizer_mode=auto",
        "eos_token='<|im_end|>' bos_token=start api_key=None kv_cache_key=layers HF_TOKEN_PATH=/run/token",
        "--max-num-batched-tokens 8192 --api-key-file keys.txt VLLM_FUSE_PASS=1 pass_config=PassConfig(a=1)",
        "pass: tuned logs /token/; stalled: no token for 5 s; next token: 1234567; http://127.0.0.1:8000/a@b",
        "#cached-token: 131072, total_token=262144, ms_token=12.5, missing_key: model.layers.0.weight",
        "VLLM_GEMM_TOKEN_THRESHOLD=1048576 needs bearer authentication; docker://sglang:latest@sha256:0a1b",
        '{"token": "hello", "logprob": -1}',
    ],
)
def test_everyday_words_are_left_alone(text):
    assert redact_text(text) == text


@pytest.mark.parametrize(
    "fields",
    [
        {"args": f"--api-key other {KEY}"},
        {"args": f"-hft {KEY}"},
        {"args": f"--api-key other -x1234567 {KEY}"},
        {"args": f"--no-auth --api-key {KEY}"},
        {"prefix": ["env", f"DB_PASS=my --own {KEY}"]},
        {"prefix": ["sh", "-c", f"DB_PASS='my {KEY}' serve"]},
        {"prefix": ["sh", "-c", f"DB_PASS='my {KEY}"]},
        {"prefix": ["sh", "-c", f"DB_PASS=$(echo {KEY} | cat) serve"]},
        {"prefix": ["sh", "-c", f"DB_PASS=x serve --api-key other {KEY}"]},
        {"args": ["--config", json.dumps({"hf_token": KEY})]},
        {"env": {"TOKEN": KEY}},
        {"env": {"https_proxy": f"me:{KEY}@proxy:3128"}},
        {"prefix": f"env HF_TOKEN={KEY}"},
        {"url": f"http://me:{KEY}@127.0.0.1"},
    ],
)
def test_a_secret_that_an_arm_was_given_is_known_without_its_name(fields):
    assert redact_text(f"bad key {KEY}.") != f"bad key {HIDDEN}."
    Arm("vllm", "model", **fields)
    assert redact_text(f"bad key {KEY}.") == f"bad key {HIDDEN}."


@given(st.text("abcXYZ019-_.!", min_size=30, max_size=60), st.integers(12, 30), st.text())
def test_a_known_secret_is_hidden_even_where_a_message_was_cut(secret, kept, text):
    redaction.learn([secret])
    assert secret[:12] not in redact_text(f"{text} {secret[:kept]}")


@pytest.mark.parametrize("key", ["x", "ab,cd", r"a\ b", "a'b c'd", KEY])
@pytest.mark.parametrize("rest", [" serve --port 80", "; serve", "&&serve"])
def test_a_secret_in_a_shell_script_ends_with_its_word(key, rest):
    words = ["bash", "-lc", f"HF_TOKEN={key}{rest}"]
    redaction.learn_from(words)
    assert redact(words) == ["bash", "-lc", f"HF_TOKEN={HIDDEN}{rest}"]


@pytest.mark.parametrize("keys", ["other Zq7", "other -Zq7aaaa", r'"a\"Zq7"'])
def test_a_scripts_later_keys_are_hidden_too(keys):
    words = ["sh", "-c", f"HF_TOKEN=x serve --api-key {keys}"]
    redaction.learn_from(words)
    assert "Zq7" not in redact(words)[2]


@pytest.mark.parametrize("key", ["-dashkey99", "--Zq81x_Ab", "-dashkey", "-Zq7"])
def test_a_key_may_start_with_a_dash(key):
    assert redact(["--api-key", key, "-np", "1"]) == ["--api-key", HIDDEN, "-np", "1"]
    assert redact_text(f"--api-key {key} --hf-token={key}") == f"--api-key {HIDDEN} --hf-token={HIDDEN}"


@pytest.mark.parametrize("flag", ["-np", "-O3", "--port", "--bf16", "--max-model-len=8", "--threads"])
def test_the_flag_after_a_switch_is_no_key(flag):
    assert redact(["--use-auth-token", flag]) == ["--use-auth-token", flag]
    assert redact_text(f"--use-auth-token {flag}") == f"--use-auth-token {flag}"


@pytest.mark.parametrize(
    ("option", "given", "written"),
    [
        (
            "--command",
            'sh -c "HF_TOKEN=x serve --port {server.port}"',
            "HF_TOKEN=${ENGINE_SECRET} serve --port {server.port}'",
        ),
        ("--args", "--api-key -dashkey99", "--api-key '${ENGINE_SECRET}'"),
        ("--args", "--api-key=hunter2 --threads 4", "'--api-key=${ENGINE_SECRET}' --threads 4"),
    ],
)
def test_init_leaves_out_a_secret_and_nothing_else(cli, tmp_path, option, given, written):
    cli("init", option, given)
    assert written in (tmp_path / "perf_tests/test_tunegate_defaults.py").read_text()


def test_a_password_that_is_an_everyday_word_leaves_a_record_whole():
    redaction.learn(["tuned", "pass", "123456"])
    record = {"arm": "tuned", "verdict": "pass", "metrics": {"token": 123456}, "notes": ["bad key tuned"]}
    assert redact(record) == record | {"notes": [f"bad key {HIDDEN}"]}


def test_a_redacted_word_does_not_hide_a_forbidden_line(real_loop, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "random")
    tuned = Experiment(real_loop(fakes.case(tuned="--api-key kernel --fault warns"))).tuned
    assert [tuned.never_logs(pattern).verdict for pattern in ("slow kernel", "fast kernel")] == ["invalid", "pass"]


SUITE = """
tuned = fakes.arm(
    "--api-key hunter2-a1 --fault quotes-the-key",
    env={"NGC_KEY": "hunter2-b2", "https_proxy": "http://me:hunter2-c3@127.0.0.1"},
    prefix="env HF_TOKEN=hunter2-d4",
)
case = case_fixture(fakes.case(arms={"control": fakes.arm("-np 1"), "tuned": tuned}, tasks=[Task("drift")]))
def test_quota(case):
    assert case.tuned.answers("drift").agree()
def test_own_failure(case):
    print(tuned)
    assert case.control.resolves("n_parallel", 1) and not tuned.env
"""


def test_no_secret_reaches_a_record_a_report_the_plan_or_the_terminal(pytester, cli, monkeypatch):
    monkeypatch.chdir(pytester.path)
    pytester.makepyfile(test_it=f"{HEAD}\n{SUITE}")
    run, plan = (["--tunegate-run=out/run", "--junit-xml=out/junit.xml", "-l", "-n1"], ["--tunegate-plan"])
    texts = [str(pytester.runpytest_subprocess("-m", "cpu", *args).stdout) for args in (run, plan)]
    assert (f"{HIDDEN} is over its quota" in texts[0], "NGC_KEY=" in texts[1]) == (True, True)
    texts += [cli("report", pytester.path / "out/run", "--format", form).out for form in ("html", "json", "markdown")]
    texts += [path.read_text() for path in (pytester.path / "out").rglob("*.*")]
    assert [text for text in texts if "hunter2" in text] == []


def test_a_secret_in_an_older_run_stays_out_of_its_reports(cli, tmp_path):
    run = run_folder(tmp_path, log="tuned with SECRET\n")
    record = run.path / "run.json"
    record.write_text(record.read_text().replace("SECRET", f"DB_PASS={KEY}"))
    reports = {form: cli("report", run.path, "--format", form).out for form in ("html", "json", "markdown", "junit")}
    assert [form for form, text in reports.items() if KEY in text] == []
    assert (json.loads(reports["json"])["verdict"], ET.fromstring(reports["junit"]).tag) == ("pass", "testsuites")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_the_tail_of_a_log_is_printed_without_its_key(cli, tmp_path, options):
    (tmp_path / "log").write_text(f"server_args=ServerArgs(api_key='{KEY}', tp_size=2)\nValueError: bad key {KEY}\n")
    out = cli("inspect", "log", *options).out
    assert (KEY in out, f"bad key {HIDDEN}" in out) == (False, True)


def test_a_builds_output_is_passed_on_without_its_secrets(capfd, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", KEY)
    assert children.run(["sh", "-c", 'echo "using $DEPLOY_PASSWORD" >&2; exit 3'], redacted=True) == 3
    assert capfd.readouterr().out == f"using {HIDDEN}\n"


@pytest.mark.parametrize("runner", ["su me -c", "ssh host"])
def test_init_keeps_the_command_that_another_program_runs(cli, tmp_path, runner):
    assert cli("init", "--command", f"{runner} 'HF_TOKEN=abcd1234 serve --port {{server.port}}'").status == 0
    written = (tmp_path / "perf_tests/test_tunegate_defaults.py").read_text()
    assert "HF_TOKEN=${ENGINE_SECRET} serve --port {server.port}" in written


def test_init_refuses_to_hide_a_command_with_its_secret(cli, tmp_path):
    result = cli("init", "--command", "launcher 'HF_TOKEN=abcd1234 serve --port {server.port}'")
    assert result.status == 2
    assert "cannot be told from the command" in result.err
    assert "abcd1234" not in result.err
