cmake_minimum_required(VERSION 3.16)
project(keyweld_examples C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

find_package(keyweld 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(plain plain.c)
target_link_libraries(plain keyweld::keyweld)

add_executable(streams streams.c)
target_link_libraries(streams keyweld::static)

add_executable(host host.cpp)
target_link_libraries(host keyweld::keyweld Threads::Threads)
