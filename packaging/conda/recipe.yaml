# rattler-build build --recipe packaging/conda --output-dir build/packages/conda
package:
  name: ckpt
  version: 1.0.0

source:
  path: ../..

build:
  number: 0
  skip: not (linux and x86_64)
  script:
    # libelf is under the LGPL, so the package links the shared library rather than the archive.
    - cmake -S . -B conda-build -G Ninja -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DCKPT_ELF="$PREFIX/lib/libelf.so"
    - cmake --build conda-build
    - cmake --install conda-build

requirements:
  build:
    - gxx_linux-64 13.*
    - sysroot_linux-64 2.28.*
    - cmake
    - ninja
  host:
    - cli11 2.4.*
    - elfutils
    - liblzma-devel
    - libunwind
    - nlohmann_json
    - xxhash
    - zlib
    - zstd
    - zstd-static

tests:
  # A job that started over would write "first" twice.
  - script:
      - ckpt run --image i --stop-after 0.5 -- sh -c 'echo first; sleep 2; echo last' >out || test $? = 85
      - ckpt restart --stop-after never i >>out
      - test "$(xargs <out)" = "first last"

about:
  summary: Checkpoint and restart for Linux jobs, without root
