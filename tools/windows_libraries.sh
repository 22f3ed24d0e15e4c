#!/usr/bin/env bash
# Usage: windows_libraries.sh FOLDER
#
# Builds the command's libraries for Windows from Debian's sources, as static libraries in FOLDER.
set -euo pipefail
toolchain=$(realpath "$(dirname "$0")/../cmake/x86_64-w64-mingw32.cmake")
folder=$(realpath -m "$1")
mkdir -p "$folder"/{work/{lists/partial,sources},include,lib}
cd "$folder/work"

for list in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
  [[ ! -e $list ]] || sed -E 's/^(Types: )?deb\b/\1deb-src/' "$list" >"sources/${list##*/}"
done
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/sources" -o "Dir::State::Lists=$PWD/lists"
  -o "Dir::Cache=$PWD" -o APT::Sandbox::User=root)
[[ -e libcsv.done ]] || "${apt[@]}" update

# Usage: unpack PACKAGE. Leaves its patched source in a folder of that name.
unpack() {
  rm -rf "$1"
  # A mirror need not have the authors' signatures, so it fetches only the archives, and checks their sums.
  "${apt[@]}" source --print-uris "$1" | tr -d "'" | while read -r address name _ checksum; do
    [[ $name != *.tar.* || $name == *.asc ]] || /usr/lib/apt/apt-helper "${apt[@]:1}" download-file "$address" "$name" "$checksum"
  done
  mkdir "$1"
  tar -xf "$1"_*.orig.tar.* -C "$1" --strip-components=1
  tar -xf "$1"_*.debian.tar.* -C "$1"
  dpkg-source --before-build "$1" >/dev/null
}

# Usage: with_cmake PACKAGE[/FOLDER] [SETTING...]
with_cmake() {
  local package=${1%%/*}
  [[ ! -e $package.done ]] || return 0
  unpack "$package"
  cmake -S "$1" -B "$package/out" -G Ninja --log-level=ERROR -Wno-dev --no-warn-unused-cli --toolchain "$toolchain" \
    --install-prefix "$folder" -DCMAKE_PREFIX_PATH="$folder" -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_C_FLAGS=-w \
    -DBUILD_{SHARED_LIBS,TESTING,TESTS,PROGRAMS,EXAMPLES,DOCS}=OFF "${@:2}" >/dev/null
  cmake --build "$package/out" --target install >"$package.log"
  touch "$package.done"
}

# Usage: with_configure PACKAGE [OPTION...]
with_configure() {
  [[ ! -e $1.done ]] || return 0
  unpack "$1"
  # The flags for make keep it from regenerating the patched build files, which would need autotools.
  (cd "$1" && CC=x86_64-w64-mingw32-gcc-posix CFLAGS='-O1 -w' CPPFLAGS=-D_FORTIFY_SOURCE=0 \
    sh configure --host=x86_64-w64-mingw32 --prefix="$folder" --disable-shared "${@:2}" &&
    make -j "$(nproc)" install {ACLOCAL,AUTOCONF,AUTOHEADER,AUTOMAKE}=:) >"$1.log"
  touch "$1.done"
}

export PKG_CONFIG_LIBDIR=$folder/lib/pkgconfig
with_cmake libogg -DINSTALL_DOCS=OFF
with_cmake libvorbis
with_cmake flac -D{BUILD_CXXLIBS,INSTALL_MANPAGES,WITH_STACK_PROTECTOR,WITH_FORTIFY_SOURCE}=OFF
with_configure opus --disable-{doc,extra-programs,stack-protector,hardening,intrinsics}
with_configure lame --disable-{frontend,decoder}
with_cmake mpg123/ports/cmake -DBUILD_LIBOUT123=OFF
with_cmake libsndfile -DCMAKE_C_FLAGS="-w -DFLAC__NO_DLL"
with_cmake libsoxr -DWITH_{OPENMP,LSR_BINDINGS}=OFF
with_cmake utf8proc
if [[ ! -e libcsv.done ]]; then
  unpack libcsv
  x86_64-w64-mingw32-gcc-posix -O2 -c libcsv/libcsv.c
  cp libcsv/csv.h ../include/
  x86_64-w64-mingw32-ar rcs ../lib/libcsv.a libcsv.o
  touch libcsv.done
fi
