vmperf_library(session
    SOURCES advice.c child.c escape.c measure.c member.c preflight.c session.c tick.c voice.c
    LINKS attribute base exits fleet host io merge pattern perf suspect verdict wire)
