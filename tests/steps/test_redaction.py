import json
from urllib.parse import quote, urlencode
from xml.sax.saxutils import escape

from support.results import failed, job

from accelci.results_file import read_results, write_results
from accelci.steps.redaction import redact


def test_a_secret_is_taken_out_of_every_file_in_every_spelling(tmp_path):
    secret = 'hf_<ü>"&\\x'
    write_results(
        job("cpu", [failed(f"t[{secret}]", message=secret, detail=f"token = {secret!r}")]), tmp_path
    )
    (tmp_path / "junit.xml").write_text(escape(secret) + escape(secret, {'"': "&quot;"}))
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/0.log").write_bytes(b"\xff second-line " + secret.encode())

    redact(tmp_path, [f"{secret}\nsecond-line", "", "1", "failed"])

    (case,) = read_results(tmp_path / "results.json").cases
    assert (case.name, case.failures[0].message, case.failures[0].detail) == (
        "t[***]",
        "***",
        "token = '***'",
    )
    assert (tmp_path / "junit.xml").read_text() == "******"
    assert (tmp_path / "logs/0.log").read_bytes() == b"\xff *** ***"


def test_a_secret_is_taken_out_of_json_and_of_addresses_in_artifacts(tmp_path):
    secret = 'wJalr/K7+MD="ü" x'
    forms = [
        json.dumps(secret),
        json.dumps(secret, ensure_ascii=False),
        quote(secret),
        urlencode({"k": secret}),
    ]
    (trace := tmp_path / "trace.json").write_text(" ".join(forms))
    redact(tmp_path, [secret])
    assert trace.read_text() == '"***" "***" *** k=***'
