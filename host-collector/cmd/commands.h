/* The collector's commands, one file each. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

int list_command(int argc, char **argv);
int attach_command(int argc, char **argv);
int detach_command(int argc, char **argv);
int stat_command(int argc, char **argv);
int why_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int top_command(int argc, char **argv);
int check_command(int argc, char **argv);
int events_command(int argc, char **argv);
int profile_command(int argc, char **argv);
int record_command(int argc, char **argv);
int report_command(int argc, char **argv);
int diff_command(int argc, char **argv);
int serve_command(int argc, char **argv);
