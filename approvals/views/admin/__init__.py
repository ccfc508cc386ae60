"""Views for agents, rules, tools and the pause switch."""
