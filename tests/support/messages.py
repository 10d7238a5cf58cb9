"""The wording of the messages that have no reason code, so that a test identifies one by name."""

import re
from enum import Enum, unique


@unique
class Message(Enum):
    """Each value is a template, with `{}` for each interpolated value."""

    # Blockers
    ALREADY_TRIED = "A {} was already tried in this incident and did not help."
    ALREADY_UNDONE = "A {} was already made in this incident, and someone else undid it."
    BUDGET_NEEDS_REPLICA = "{} Add a replica or relax the budget."
    BUDGET_REFUSES = "Disruption budget {} would refuse: it needs {} and has {}."
    CANNOT_MOUNT = "No new pod could start: {}"
    CONCURRENT_FIX = "Another fix holds this workload, for at most {} more."
    CONFIG_MAP_MISSING = "ConfigMap {} does not exist, so no new pod could start."
    CORDON_LACKS_CAPACITY = "The other nodes have room for {} of the {} pods."
    CORDON_SPANS_NODES = "A cordon is for one node, and the suspects are on {}."
    CPU_SATURATED = "Most of its pods are at their CPU limit, so a restart would take capacity away."
    DAILY_LIMIT = "The same was already done {} ago. The fault keeps returning, and this only hides it."
    DENIED_EARLIER = "This was denied earlier."
    EARLIER_CORDON = "{} is still cordoned from an earlier fix, and only one node may be at a time."
    FROZEN = "Changes are frozen: {}."
    LAST_POD_ADMISSION_CHANGED = "{} has changed since it last admitted a pod"
    LAST_POD_FORBIDDEN_KINDS = "I may not read {}"
    LAST_POD_NEEDS_SECRET = "it needs Secret {}, and I never read Secrets"
    LAST_POD_NODES_UNREADABLE = "I cannot see whether any node would take it"
    LAST_POD_PULLS_IMAGE = "it pulls its image again, and I cannot see the registry"
    LAST_POD_WEBHOOK_UNKNOWN = "{} must admit it, and I cannot see whether that answers"
    NO_CONTROLLER = "No controller would recreate this pod."
    NO_SCHEDULABLE_NODE = "No node would take a replacement: each is cordoned, tainted, sick or not selected."
    OBJECT_MISSING = "{} is gone or being deleted, so no new pod could start."
    PROTECTED_NAMESPACE = "{} is a protected namespace."
    QUORUM_AT_RISK = "A member of this StatefulSet is down ({}). One more could end its quorum."
    QUOTA_EXCEEDED = "No new pod can be created: quota {} is already exceeded for {}."
    ROLLOUT_IN_PROGRESS = "A rollout is under way or pending. Let it finish, or undo it."
    SCALE_LACKS_CAPACITY = "There is no room for another pod: {} would refuse it."
    SECRET_MISSING = "Secret {} was not found for {}, so no new pod could start."
    VOLUME_BOUND = "The volume of claim {} may tie its pods to {} or its zone."
    WEBHOOK_HAS_NO_ENDPOINT = "has no ready endpoint"
    WEBHOOK_LOSES_LAST_ENDPOINT = "would have no ready endpoint left"

    # Notes and warnings of a plan
    CAPACITY_UNREADABLE = "I cannot see the room on the nodes, so new pods may stay Pending."
    CONFIG_MAP_EDITED = "New pods pick up ConfigMap {}, edited {} ago."
    EMPTY_DIR_LOST = "A restart loses the emptyDir {}."
    MIGRATIONS_NOT_REVERTED = "It does not undo database migrations, or edits to ConfigMaps and Secrets."
    SECRETS_UNCHECKED = "New pods need Secret {}. I never read Secrets, so I cannot tell if one is gone."
    SINGLE_POD_DOWNTIME = "This is the only pod: nothing serves until its replacement is Ready."
    TWO_APPROVERS = "It takes two approvers."

    # Progress and outcome of a fix
    APPROVAL_EXPIRED = "The approval ran out while triaged was not running."
    BEFORE_AND_AFTER_TITLE = "{}, before and after"
    EDIT_TARGET_CHANGED = "{} has changed since the plan was made."
    EVENT_MESSAGE = "{}. Approved by {}."
    EVENT_NOT_WRITTEN = "No Event was written. {}"
    EVICTION_REFUSED = "The eviction of {} was refused for {}. {}"
    EVICTION_UNCERTAIN = "? {} may have been evicted"
    FINDING_CHANGED = "The picture has changed: {}."
    NEW_POD_CANNOT_START = "The new pod {} cannot start: {}"
    NEW_POD_UNHEALTHY = "The new pod {} is sick too: {}"
    NEW_POD_UNSCHEDULABLE = "The new pod {} cannot be scheduled: {}"
    NEW_REVISION = "A new revision was rolled out after the plan was made."
    NO_REQUEST_SAMPLES = "{} has no recent request samples"
    OTHER_PODS_FAILING = "The new pods are healthy, but now {}"
    READY_TIMEOUT = "{} new pods were Ready after {}. {}"
    RECHECK_FAILED = "Could not recheck. {}"
    SIBLINGS_INCONCLUSIVE = "the other pods have too few recent requests to compare"
    STOPPED_BY_USER = "{} stopped it."
    TOO_FEW_REQUESTS = "{} has served {} of the {} requests needed to judge it"
    TRAFFIC_TOO_LOW = "{} gets {} requests, where a pod got {} before"
    UNDO_TITLE = "To undo it"

    # Verdicts and target resolution
    ALERTS_TRUNCATED = "Alertmanager left out {} alerts of this group (max_alerts), and some still fire."
    ALERT_OUT_OF_SCOPE = "Not checked: this is about {}, and I check only namespace {}."
    CALLS_UNMEASURED = "Its calls to {} are not measured, so a network fault there"
    CONTAINER_CRASHING = "{} keeps dying ({}, {})"
    DEPENDENCY_OUT_OF_SCOPE = "Outside namespace {}: {}."
    DO_NOT_RESTART = "do not restart"
    NETWORK_UNMEASURED = ". The way to them is not measured, so the network may be at fault"
    NO_MATCHING_WORKLOAD = "No workload matches {}."
    ORIGIN_AMBIGUOUS = "cannot tell its own fault from trouble in {}"
    ORIGIN_CONFIRMED = "it began in"
    ORIGIN_INTERMEDIATE = "the trouble comes through"
    ORIGIN_UNCONFIRMED = "{} {}, and may be the cause"
    OTHER_CLUSTER = "The alert is for cluster {}; this bot serves {}."
    PLUGIN_FAILED = "The cause {} failed with {}: {}"
    PODS_STARTING = "{} still starting"
    POD_DELETED = "Deleted or completed, so not checked: {}"
    POD_FAILED = "has failed"
    POD_NOT_SELECTED = "is not among the pods that it selects"
    POD_TERMINATING = "is still terminating"
    SUSPECTS_SHARE_NODE = "The bad pods all run on {}, and no healthy pod does"
    TWO_CANDIDATES = "Both may be at fault. The log of {}, or a failing trace, shows which of its calls hurt it."
    UNKNOWN_WORKLOAD = "No workload is named {}."

    # Cards and thread replies
    AFFECTED_ALERTS = "Their alerts"
    AFFECTED_SERVICE_REPLY = "{}: {} is affected too"
    ALERT_REPLY = "{}: {} is firing"
    BACKEND_TIMEOUT = "{} did not answer within {}."
    BACKEND_UNREACHABLE = "{} could not be reached: {}."
    EXPIRY_REMINDER = "{}: the plan still waits for approval, and expires in {}"
    FEEDBACK_COUNTS = "Verdict marked {}."
    GAP_LINE = "Could not read {}. {}"
    OMITTED_EVENTS = "and {} more"
    OUTAGE_LINK = "Open the outage"
    PAST_VERDICTS = "Happened {} {} earlier ({}){}."
    PAST_VERDICT_WRONG = "This verdict was marked wrong in incident{} {}."
    PLAN_WAITING_IN_CHAT = "It waits for approval in Slack."
    SECOND_APPROVER_REPLY = "{}: {} has approved, and the plan needs a second approver"
    SILENCE_FAILED = "{}: the silence failed"
    UNRESOLVED_ALERTS = "Not resolved yet"

    # Responses to commands and questions
    BACKEND_FAILING = "Failing when last used: {}"
    CHECK_STARTED = "Checking {}. The result goes on {} in its on-call channel."
    CLAIMED_ID_NOT_APPROVER = "{} is not an approver for this workload."
    EXPERT_TIMEOUT = "No answer within {} s."
    FEEDBACK_RECEIPT = "This approves and denies nothing. The plan still waits on the card."
    FIRST_APPROVAL_RECORDED = "Recorded. The plan needs a second approver."
    FIXES_PAUSED = "{} has paused all fixes until {}."
    FIXES_PAUSED_IN_CLUSTER = "All fixes were paused in Slack at {} UTC."
    FIXES_RESUMED = "{} has resumed fixes."
    FIX_IN_PROGRESS = "{} is being fixed now. Its card shows the progress."
    FIX_REQUEST_IGNORED = "{}: a message changes nothing. A fix needs a triage that calls for it, and an approval."
    MEMBERSHIP_UNKNOWN = "I could not check whether you are in an approver group. {} Try again."
    NAMESPACE_OUT_OF_SCOPE = "I look only in the namespace {}."
    NO_VERDICTS = "No verdicts yet."
    OTHER_INSTALLATION = (
        "This card is from the bot for {}, but your tap reached another, for {}. Each needs its own Slack "
        "app. Until then, tap again or run `triaged approve` on its server."
    )
    PAUSE_LEASE_NOT_CLEARED = "{} has ended the pause, but it may still block fixes."
    PAUSE_LEASE_NOT_WRITTEN = "{} Terminals may not be paused yet."
    PAUSE_LEASE_UNKNOWN = "My database has no pause, but the cluster's pause Lease may have one. {}"
    SHELL_USER = "{} at the server's shell"
    TEAM_SCOPE_NOTICE = "This channel sees only its team's workloads."
    UNVERIFIED_SHELL_USER = "{}, claiming to be {}"
    WORKLOAD_OF_OTHER_TEAM = "That workload belongs to another team. {}"

    # Inspections
    CONCERN_WORSE = " (worse than before)"
    INSPECTION_INCOMPLETE = "could not be completed"
    KIND_NOT_INSPECTED = "{} is no {}, and only those are inspected."
    MEMORY_MAY_BE_CACHE = "It started less than a day ago, so this may be a cache that will level off. {}"
    MEMORY_RISING = "memory of {} reaches its limit of {} in about {} at this rate"
    NO_INSPECTABLE_WORKLOAD = "Found no {} in {}."
    OVERLAPPING_BUDGETS = "Leave one budget for these pods."

    def format(self, *values):
        assert len(values) == self.value.count("{}"), f"{self.value!r} does not take the values {values}"
        return self.value.format(*values)

    def is_in(self, text):
        """Return whether `text` contains this message, with any values."""
        return bool(re.search(".*".join(map(re.escape, self.value.strip("{} ").split("{}"))), text))

    def find_line(self, text):
        """Return the only line of `text` that contains this message."""
        (line,) = filter(self.is_in, text.splitlines())
        return line


def list_numbers(text):
    """Return the integers in `text`, in order, except those that are part of a name or a time."""
    return [int(digits) for digits in re.findall(r"(?<![\w.:-])\d+(?![.:]?\d|\w)", text)]
