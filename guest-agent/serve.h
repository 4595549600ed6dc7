/* vmperf-agent serve. */
#pragma once

int agent_serve_command(int argc, char **argv);
