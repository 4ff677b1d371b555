"""Scores a run's saved rollouts again, without simulating."""

from dataclasses import fields, replace
from pathlib import Path

from planner.runs.custom_metrics import Metrics, named_metrics
from planner.runs.records import RecordFile, Scored, save_records
from planner.runs.run import SCORING_CODE, Run, rollout_path
from planner.runs.scores import DATA, GROUP, key_of
from planner.runs.writer import Coverage, RunWriter
from planner.scoring.score import score_rollout
from planner.support.fingerprint import fingerprint
from planner.support.locks import claim_output_dir
from planner.support.progress import progress


def rescore(run: Run | str | Path, *, metrics: Metrics = ()) -> Run:
    """Updates a finished run in place. `metrics` add columns; those of other names are kept as they are."""
    run, custom = Run.open(run.path if isinstance(run, Run) else run), named_metrics(metrics)
    writer = RunWriter(
        run.path,
        run.planner,
        run.mode,
        run.settings | {SCORING_CODE: fingerprint(score_rollout)},
        run.checkpoint,
        run.record.settings,
        run.training_record,
        run.traffic,
    )
    if custom:
        writer.settings["metrics"] = fingerprint(run.settings.get("metrics"), custom)

    def is_kept(column: str) -> bool:
        return not any(column == name or column.startswith(f"{name}/") for name in custom)

    def rescored(file: RecordFile, index: int) -> Scored:
        record = file.records[index]
        rollout = file.rollout(index, run.lane_map)
        result = score_rollout(rollout, custom)
        values, errors = (
            {k: v for k, v in record[key].items() if is_kept(k)} for key in ("custom", "custom_errors")
        )
        result = replace(result, custom=values | result.custom, custom_errors=errors | result.custom_errors)
        return Scored(rollout, result, record["log_repairs"])

    with claim_output_dir(run.path):
        coverage = Coverage(**{f.name: run.summary.get(f.name, f.default) for f in fields(Coverage)})
        failures = run.failures
        sources = {key_of(row): {name: row.get(name) for name in (GROUP, DATA)} for row in run._figures.rows}
        # Going by the table, not the folder, a lost file is an error instead of a smaller run.
        paths = [
            rollout_path(run.path, name) for name in sorted(set(run.scores["file"].to_pylist()) - {None})
        ]
        replace(
            writer, settings=writer.settings | {SCORING_CODE: None}
        ).write_manifest()  # a mix, until the end
        with progress("Scoring", run.summary["scored"]) as advance:
            for path in paths:
                file = RecordFile(path)
                save_records(path, [rescored(file, index) for index in range(len(file.records))])
                advance(len(file.records))
        writer.write_manifest()
        return writer.finish(failures, coverage, None, sources)
