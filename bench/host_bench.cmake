add_executable(host_bench host_bench.cc)
target_link_libraries(host_bench PRIVATE sardine::cuda sardine::engine sardine::model)
if(NOT SARDINE_HAS_CUDA)
  return()
endif()

target_sources(host_bench PRIVATE idle_runtime.cc)
target_include_directories(host_bench SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
function(idle_call call function)
  target_link_options(host_bench PRIVATE LINKER:--wrap=cuda${call}
                                         LINKER:--defsym=__wrap_cuda${call}=${function})
endfunction()
foreach(call DriverGetVersion FreeHost GetDeviceCount GetDeviceProperties GraphInstantiate Malloc
             MallocHost MemcpyAsync)
  idle_call(${call} Idle${call})
endforeach()
idle_call(GetDeviceProperties_v2 IdleGetDeviceProperties)  # Its name in CUDA 12.
foreach(call EventCreateWithFlags EventDestroy EventRecord EventSynchronize Free FuncGetAttributes
             FuncSetAttribute GetDevice GraphDestroy GraphExecDestroy GraphLaunch LaunchKernelExC
             MemGetInfo Memcpy2DAsync MemsetAsync OccupancyMaxActiveBlocksPerMultiprocessorWithFlags
             StreamBeginCapture StreamCreateWithFlags StreamDestroy StreamEndCapture
             StreamSynchronize)
  idle_call(${call} IdleSucceed)
endforeach()
