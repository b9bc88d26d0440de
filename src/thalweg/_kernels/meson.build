cc = meson.get_compiler('c')

numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

# clang-cl ignores GCC's -f options unless they have this prefix.
gnu = cc.get_id() == 'clang-cl' ? '/clang:' : ''

kernel_dep = declare_dependency(
  dependencies: [dependency('threads'), cc.find_library('m', required: false)],
  include_directories: include_directories('.'),
  compile_args: ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']
  + cc.get_supported_arguments(
    # The first two let loops with selects and square roots vectorise, and change no value.
    f'@gnu@-fno-math-errno',
    f'@gnu@-fno-trapping-math',
    # This allows fused multiply-adds, which -std=c11 turns off.
    f'@gnu@-ffp-contract=fast',
  ),
)

cython_args = [
  '-I', meson.project_source_root() / 'src',
  '-X', 'boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False,binding=False',
  # The kernels' globals are constants, and the pool synchronises itself with atomics.
  '-X', 'freethreading_compatible=True',
]

py.install_sources('__init__.py', 'quotas.py', 'threads.py', 'smooth_formulas.h', subdir: 'thalweg/_kernels')
# The CUDA sources are compiled on the user's machine, for its card.
install_subdir(
  'cuda',
  install_dir: py.get_install_dir() / 'thalweg/_kernels',
  exclude_directories: ['__pycache__'],
)

# threadpoolctl finds a library by the start of its file name, so this one has a name of its own.
py.extension_module(
  'thalweg_runtime',
  'thalweg_runtime.pyx',
  cython_args: cython_args,
  dependencies: kernel_dep,
  install: true,
  subdir: 'thalweg/_kernels',
)

force_inline = cc.get_id() == 'msvc' ? [] : ['-DCYTHON_INLINE=inline __attribute__((always_inline))']

levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64' and cc.has_argument('-march=x86-64-v4')
  levels += {
    'v3': ['-march=x86-64-v3'],
    'v4': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif

# Each of these is built once per level, as NAME_LEVEL.
kernels = [
  'active_set',
  'ajd',
  'barrier',
  'centring',
  'combination',
  'dense',
  'dual_sweep',
  'elimination',
  'factor',
  'few_products',
  'gaps',
  'gather',
  'gram',
  'huber',
  'huber_sweep',
  'ica',
  'nonnegative',
  'optimality',
  'pointwise',
  'products',
  'qr',
  'quantile_huber',
  'quantized',
  'reductions',
  'relative',
  'simplex',
  'smooth',
  'softmax',
  'sparse',
  'sparse_products',
  'table',
  'tensors',
]

foreach name : kernels
  foreach level, flags : levels
    py.extension_module(
      f'@name@_@level@',
      f'@name@.pyx',
      # Loops take constant flags to specialise them, which works only if they are inlined.
      c_args: flags + force_inline,
      cython_args: cython_args + ['--module-name', f'thalweg._kernels.@name@_@level@'],
      dependencies: kernel_dep,
      install: true,
      subdir: 'thalweg/_kernels',
    )
  endforeach
endforeach
