"""The scorecard of the incident suite. See docs/testing.md."""


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "xpassed", "xfailed", "failed")
               for report in terminalreporter.getreports(outcome)]
    terminalreporter.section("scorecard")
    for report in reports:
        score = dict(report.user_properties).get("score", "")
        terminalreporter.line(f"{'right' if report.passed else 'WRONG'}  {report.head_line[5:]:<58} {score}")
    terminalreporter.line(f"{sum(report.passed for report in reports)} of {len(reports)} right")
