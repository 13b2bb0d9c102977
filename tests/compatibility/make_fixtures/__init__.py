"""Has a release write its fixtures: python -m tests.compatibility.make_fixtures COMMIT

Today's packages write none of them. Only the servers are today's harness.
"""
