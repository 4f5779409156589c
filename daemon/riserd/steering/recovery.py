"""After a restart, checks the policy store and the models against what the journals recorded."""

from pathlib import Path

from riserd.journal.reader import last_revisions, newest_revision
from riserd.journal.schema import JOURNAL_FILE, run_folder
from riserd.policy.plan import Plan
from riserd.policy.rules import EVERY_GROUP, Hold, Policy
from riserd.policy.store import PolicyStore, Revision
from riserd.run import Run

DAEMON_AUTHOR = "riserd"


def restore_from_journals(store: PolicyStore, state_dir: Path) -> str:
    """Stop the ejections of each run on which store and journal disagree. Returns an alarm's text, or "".

    A run gets back the policy that its journal last recorded. It is stopped, as a later pause may be lost.
    """
    stored_newest = store.newest_number
    store.newest_number = max(stored_newest, newest_revision(state_dir))  # No number is ever used twice.
    problems = []
    if store.newest_number > stored_newest:
        problems.append(f"{store.path} has lost the revisions after {stored_newest} that the journals name")

    def hold(position: str, run_id: str, policy: Policy, reason: str) -> None:
        problems.append(f"run {run_id} on {position} ejects nothing until riserctl resume, because {reason}")
        holds = policy.holds.adding(Hold(group=EVERY_GROUP, guard="policy_store", reason=reason))
        held = policy.but(holds=holds, rejection=None)
        if held == store.latest(position, run_id).policy:  # An earlier start has done this already.
            return
        store.newest_number += 1
        revision = Revision(store.newest_number, position, run_id, DAEMON_AUTHOR, summary=reason, policy=held)
        store.queue_move(position, revision)

    for position, open_run in store.current().items():
        journal = run_folder(state_dir, position, open_run.run_id) / JOURNAL_FILE
        if open_run.run_id and open_run.policy.rules and not (journal.exists() and journal.stat().st_size):
            hold(position, open_run.run_id, open_run.policy, "its journal is missing")
    in_time_order = sorted(last_revisions(state_dir).items(), key=lambda entry: entry[1].in_force_at)
    last_runs = {position: (run_id, last) for (position, run_id), last in in_time_order}
    for position, (run_id, last) in last_runs.items():
        if last.revision > store.latest(position, run_id).number:
            reason = (
                f"the policy store had lost revision {last.revision}, which was restored from the journal"
            )
            hold(position, run_id, Policy.model_validate_json(last.policy), reason)
    return "; ".join(problems)


def changed_models(run: Run, revision: int, plan: Plan | None) -> list[str]:
    """The models of a plan whose files are not those that the journal records for this revision."""
    if plan is None or revision not in run.journal.revisions:
        return []
    recorded = {group.name: group for group in run.journal.revisions[revision].groups}
    changed = set()
    for group in (group for group in plan.groups if group.name in recorded):
        for bundle, sha256 in (
            (group.bundle, recorded[group.name].model_sha256),
            (group.barcode_bundle, recorded[group.name].barcode_model_sha256),  # Empty if from 0.2.0.
        ):
            if bundle and sha256 and bundle.manifest.sha256 != sha256:
                changed.add(bundle.manifest.name)
    return sorted(changed)
