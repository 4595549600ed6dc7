vmperf_import(ncursesw HEADER curses.h LIBRARY ncursesw ARCHIVE libncursesw.a PACKAGE libncurses-dev)
# Where terminfo is a library of its own. A static program needs it named, after ncursesw.
find_library(tinfo_LIBRARY NAMES tinfow tinfo)
if(tinfo_LIBRARY)
    vmperf_import(tinfo HEADER term.h LIBRARY tinfow tinfo ARCHIVE libtinfow.a libtinfo.a PACKAGE libncurses-dev)
    vmperf_archive_needs(ncursesw system::tinfo)
    set(terminfo system::tinfo)
endif()
vmperf_library(LINKS base analysis analysis/causes analysis/merge system::ncursesw system::uv ${terminfo})
