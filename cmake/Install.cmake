# The installed tree, which can be moved as a whole.

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)
