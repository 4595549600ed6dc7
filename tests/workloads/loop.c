/* loop COUNT|forever [--wait]: executes COUNT instructions in user mode (see rounds.h). */
#include "instructions.h"
#include "rounds.h"

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, execute_instructions);
}
