"""Small reports in the shapes that other tools write."""

import json
import struct
import zlib

import zstandard


def ctrf(*tests, **summary):
    return {"reportFormat": "CTRF", "results": {"summary": summary, "tests": list(tests)}}


def vitest(*tests, file="/ci/work/a.test.js", status="passed"):
    return {"testResults": [{"name": file, "status": status, "assertionResults": list(tests)}]}


def promptfoo_row(description="a", success=True, provider="p", prompt="q", given=1, **more):
    return {
        "success": success,
        "provider": {"id": provider},
        "prompt": {"label": prompt},
        "testCase": {"description": description, "vars": {"x": given}},
        "gradingResult": {"pass": success},
        "response": {"output": "the model's words"},
    } | more


def promptfoo(*rows):
    return {"results": {"results": list(rows)}}


def inspect_sample(id, epoch=1, value="C", **more):
    scores = {"match": {"value": value}}
    return {"id": id, "epoch": epoch, "input": f"question {id}", "scores": scores} | more


def inspect_log(*samples, epochs=1, status="success", model="m", **more):
    dataset = {"sample_ids": list(dict.fromkeys(sample["id"] for sample in samples))}
    spec = {"task": "t", "model": model, "dataset": dataset, "config": {"epochs": epochs}} | more
    return {"status": status, "eval": spec, "samples": list(samples)}


def inspect_archive(log, header="header.json"):
    members = {f"samples/{s['id']}_epoch_{s['epoch']}.json": s for s in log["samples"]}
    members[header] = {key: value for key, value in log.items() if key != "samples"}
    return zstandard_zip({name: json.dumps(value).encode() for name, value in members.items()})


def zstandard_zip(members, declared_size=None):
    body = directory = b""
    for name, data in members.items():
        # In two frames, as Inspect writes a large member.
        packed = zstandard.compress(data[:20]) + zstandard.compress(data[20:])
        size = declared_size or len(data)
        facts = struct.pack(
            "<5H3L2H", 63, 0, 93, 0, 33, zlib.crc32(data), len(packed), size, len(name), 0
        )
        directory += b"PK\1\2?\0" + facts + struct.pack("<3H2L", 0, 0, 0, 0, len(body))
        directory += name.encode()
        body += b"PK\3\4" + facts + name.encode() + packed
    count = len(members)
    end = struct.pack("<4H2LH", 0, 0, count, count, len(directory), len(body), 0)
    return body + directory + b"PK\5\6" + end


def pydantic_case(name, *assertions, **more):
    values = {f"check{number}": {"value": value} for number, value in enumerate(assertions)}
    return {"name": f"{name} [1/2]", "source_case_name": name, "assertions": values} | more


def harbor_job(rewards, raised=None, total=None, key="agent__model__dataset"):
    """`rewards` lists trials' names by reward, and `raised` by the type of an exception."""
    names = {name for listed in (*rewards.values(), *(raised or {}).values()) for name in listed}
    stats = {"reward_stats": {"reward": rewards}, "exception_stats": raised or {}}
    return {
        "n_total_trials": total or len(names),
        "finished_at": "2026-01-01T10:00:00",
        "stats": {"evals": {key: stats}},
    }


def terminal_bench_trial(task="a", resolved=True, attempt=1, **more):
    name = f"{task}.{attempt}-of-2.run"
    return {"task_id": task, "trial_name": name, "is_resolved": resolved} | more


def lm_eval_row(doc_id=0, filter="none", **metrics):
    return {
        "doc_id": doc_id,
        "doc": {"question": f"question {doc_id}"},
        "target": "4",
        "arguments": {"gen_args_0": {"arg_0": f"Q: question {doc_id}", "arg_1": {"until": ["."]}}},
        "resps": [["It is 4"]],
        "filtered_resps": ["4"],
        "filter": filter,
        "metrics": list(metrics),
        "doc_hash": f"{doc_id:064}",
    } | metrics


def harbor(task="a", reward=1, raised=None, **more):
    return {
        "task_name": task,
        "trial_name": f"{task}__x",
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": raised and {"exception_type": raised},
    } | more
