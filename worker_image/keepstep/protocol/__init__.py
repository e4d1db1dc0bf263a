"""The one definition of what crosses between operator, agent, launcher and library.

A job keeps the agent, launcher and library that it started with while the operator is upgraded, so
nothing here is ever renamed or removed: new record fields get defaults, and readers skip unknown ones.
Only the standard library may be imported, since the launcher runs in images that we did not build.
"""
