# All that builds the project, with no root: conda env create --file environment.yml
name: anyweights
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake>=3.25
  - make
  - ninja
  - pkg-config
  - python>=3.10
  - pip

  - bzip2
  - cli11
  - fmt
  - isa-l
  - libcurl>=7.86
  - liblzma-devel
  - lz4-c
  - openssl
  - pugixml
  - rapidjson
  - re2
  - simdjson
  - snappy
  - yaml-cpp
  - zlib
  - zstd

  # For the C++ tests.
  - gmock
  - gtest
