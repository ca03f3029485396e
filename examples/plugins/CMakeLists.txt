cmake_minimum_required(VERSION 3.24)
project(my_operators LANGUAGES CXX)

find_package(opregistry CONFIG REQUIRED)
add_library(soft_clip MODULE caffe2_soft_clip.cc)
target_link_libraries(soft_clip PRIVATE opregistry::plugin)
