# A static build for CHASKI_ARCH (riscv64 or aarch64) against the Debian tree in CHASKI_SYSROOT.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CHASKI_ARCH CHASKI_SYSROOT)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${CHASKI_ARCH})
set(CMAKE_SYSROOT ${CHASKI_SYSROOT})
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_CXX_COMPILER_TARGET ${CHASKI_ARCH}-linux-gnu)
# Left to itself, clang finds the headers through a link, by paths that make ninja rebuild all.
set(CMAKE_CXX_FLAGS_INIT "-Wno-deprecated-declarations \
--gcc-install-dir=${CHASKI_SYSROOT}/usr/lib/gcc/${CHASKI_ARCH}-linux-gnu/14")
if(CHASKI_ARCH STREQUAL "riscv64")
  string(APPEND CMAKE_CXX_FLAGS_INIT " -march=rv64gc")
endif()
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -fuse-ld=lld-22")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CHASKI_ARCH})

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CHASKI_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR}
  ${CHASKI_SYSROOT}/usr/lib/${CHASKI_ARCH}-linux-gnu/pkgconfig:${CHASKI_SYSROOT}/usr/share/pkgconfig)
set(PKG_CONFIG_ARGN --static)
