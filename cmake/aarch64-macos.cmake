# Cross-compiles for macOS with Zig's clang, which `./dev macos` wraps in build/macos/bin. The result cannot be run.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(tools ${CMAKE_CURRENT_LIST_DIR}/../build/macos/bin)
set(CMAKE_C_COMPILER ${tools}/cc)
set(CMAKE_CXX_COMPILER ${tools}/c++)
set(CMAKE_AR ${tools}/ar)
set(CMAKE_RANLIB ${tools}/ranlib)
set(CMAKE_INSTALL_NAME_TOOL /bin/false)  # CMake insists on one, and only installing a shared library would run it
