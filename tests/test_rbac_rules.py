from graphs.rbac import list_read_rules
from helm import rbac


def test_helm_rbac_rules_file_matches_rendered_rules():
    assert rbac.RULES_FILE.read_text() == rbac.render_rules(), "run `make settings`"


def test_collectors_declare_only_read_verbs():
    assert {rule.verb for rule in list_read_rules()} == {"get", "list"}


def test_no_collector_declares_secrets():
    assert "secrets" not in {rule.resource for rule in list_read_rules()}
