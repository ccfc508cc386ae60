"""Django settings, read from the environment or from `.env` in the working directory. See docs/settings.md."""

from agentsite.settings.base import *  # noqa: F403
from agentsite.settings.signin import *  # noqa: F403
from agentsite.settings.stores import *  # noqa: F403
