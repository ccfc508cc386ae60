"""URL patterns for agents, rules, tools and the pause switch."""

from django.urls import path

from approvals.views.admin import agents, pause, rules, tools

urlpatterns = [
    path("agents", agents.list_agents, name="agents"),
    path("agents/new", agents.add_agent, name="new_agent"),
    path("agents/<int:agent_id>", agents.edit_agent, name="agent"),
    path("agents/<int:agent_id>/delete", agents.remove_agent, name="remove_agent"),
    path("rules", rules.list_rules, name="rules"),
    path("rules/new", rules.add_rule, name="new_rule"),
    path("rules/trial", rules.show_backtest, name="rule_backtest"),
    path("rules/<int:rule_id>", rules.show_or_edit_rule, name="rule"),
    path("rules/<int:rule_id>/trial", rules.show_backtest, name="rule_backtest"),
    path("rules/<int:rule_id>/delete", rules.remove_rule, name="remove_rule"),
    path("tools", tools.list_tools, name="tools"),
    path("tools/servers", tools.list_mcp_servers, name="tool_servers"),
    path("tools/<slug:name>/connection", tools.check_tool_connection, name="tool_connection"),
    path("tools/<slug:name>/mark", tools.mark_tool_read_only, name="mark_tool"),
    path("tools/<slug:name>/unmark", tools.unmark_tool_read_only, name="unmark_tool"),
    path("pause", pause.edit_pause_state, name="pause"),
]
