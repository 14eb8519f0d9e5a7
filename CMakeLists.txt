cmake_minimum_required(VERSION 3.22)
project(opcheck LANGUAGES CXX)
