find_program(PROTOC protoc REQUIRED)
find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated)
foreach(schema ${schemas})
    get_filename_component(name ${schema} NAME_WE)
    add_custom_command(
        OUTPUT ${name}.pb-c.c ${name}.pb-c.h
        COMMAND ${PROTOC} --plugin=${PROTOC_GEN_C} --c_out=. -I${CMAKE_CURRENT_SOURCE_DIR} ${schema}
        DEPENDS ${schemas})
    list(APPEND generated ${name}.pb-c.c)
endforeach()

add_library(proto STATIC ${generated})
target_include_directories(proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(proto PUBLIC instrumentation system::protobuf-c)
