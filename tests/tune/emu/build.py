import glob, os, re, subprocess, sys, hashlib, shutil
from concurrent.futures import ThreadPoolExecutor
R=os.path.abspath(__file__+'/../../../..'); H=R+'/tests/tune/emu'; W='/tmp/emu'; os.makedirs(W,exist_ok=True)
for f in glob.glob(R+'/kernels/cuda/**/*.cu*',recursive=True):
    s=open(f).read().replace('__CUDA_ARCH__','900')
    s=re.sub(r'extern __shared__ (?:__align__\(\d+\) )?([\w:]+) (\w+)\[\];',r'\1* \2 = reinterpret_cast<\1*>(emu::smem);',s).replace('__shared__','static')
    s=re.sub(r'(?m)^#pragma unroll.*','',s).replace('LaunchErased(reinterpret_cast','emu::next = [=] { kernel(arguments...); }; LaunchErased(reinterpret_cast')
    s=s.replace('dlopen(','emu_dlopen(').replace('dlsym(','emu_dlsym(').replace('#include <dlfcn.h>','#include <dlfcn.h>\nextern "C" void* emu_dlopen(const char*, int); extern "C" void* emu_dlsym(void*, const char*);')
    s=s.replace('(&probe, VersionProbe)','(&probe, (const void*)VersionProbe)')
    s=re.sub(r'\basm( volatile)?\(','EMU_ASM(',s)
    o=W+f[len(R):]; os.makedirs(os.path.dirname(o),exist_ok=True); open(o,'w').write(s)
def close(s,i):
    d=0; q=False
    while True:
        c=s[i]
        if c=='"': q=not q
        elif not q: d+=(c=='(')-(c==')')
        if d==0: return i
        i+=1
def convert(a):
    m=re.match(r'(\s*"[^"]*")+',a); t=''.join(re.findall(r'"([^"]*)"',m[0])); rest=a[m.end():]; ops=[]; i=0
    while m:=re.compile(r'"[+=]?[rfln]"\s*\(').search(rest,i):
        i=close(rest,m.end()-1); ops.append(rest[m.end()-1:i+1])
    o=[ops[int(n)] for n in re.findall(r'%(\d+)',t)]; j=', '.join(o)
    ty=2 if 'e4m3' in t else 0 if 'bf16' in t else 1
    if t.startswith('wgmma.mma_async'):
        n=int(re.search(r'm64n(\d+)',t)[1]); h=n//2; assert o==ops[:len(o)]
        return f'emu::Wgmma({ty},{n},&{o[0]},&{o[h-1]},&{o[h]},&{o[h+3]},{",".join(o[h+4:])})'
    if t.startswith('mma.sync'): return f'emu::Mma({ty},{j})'
    if t.startswith('ldmatrix'): return f'emu::Ldmatrix({int(".trans" in t)},{j})'
    if t=='' or re.match('griddep|fence|wgmma.fence|prefetch|setmaxnreg|cp.async.bulk.prefetch',t): return '(void)0'
    for k,v in [('wgmma.commit','WgCommit'),('wgmma.wait','WgWait'),('cp.async.commit','CpCommit'),('cp.async.wait','CpWait'),('cp.async.mbarrier','CpArrive'),('cp.async.bulk.tensor','BulkTensor'),('cp.async.bulk','Bulk'),('cp.async.c','CpAsync'),('mbarrier.init','BarInit'),('mbarrier.arrive','BarArrive'),('_wait.parity','BarWait'),('prmt','Prmt'),('fma.rn.bf16x2','Fma2'),('ex2','Ex2'),('red.global','Red'),('createpolicy','Policy')]:
        if k in t: return f'emu::{v}({j})'
    raise SystemExit('asm: '+t)
F='-std=c++20 -fPIC -w -fpermissive -fno-strict-aliasing -ffp-contract=off -mavx2 -mf16c -g1'.split()
I=['-I'+W,'-I'+R,'-I/usr/local/cuda/include','-I'+H]
def one(f):
    s=subprocess.run(['g++','-E','-P',*F,*I,'-include',H+'/emu.h','-x','c++',f],capture_output=True,text=True)
    if s.returncode: print(s.stderr[:1500]); return
    s=s.stdout; out=[]; i=0
    while (k:=s.find('EMU_ASM(',i))>=0:
        e=close(s,k+7); out+= [s[i:k],convert(s[k+8:e])]; i=e+1
    s=''.join(out)+s[i:]; o=W+'/'+hashlib.md5(s.encode()).hexdigest()+'.o'
    if not os.path.exists(o):
        ii=W+'/'+os.path.basename(f)+'.ii'; open(ii,'w').write(s)
        r=subprocess.run(['g++','-c',*F,*(['-O3'] if f.endswith('emu.cc') else ['-O1','-fsanitize=alignment','-fsanitize-undefined-trap-on-error']),ii,'-o',o],capture_output=True,text=True)
        if r.returncode: print('\n'.join([l[:260] for l in r.stderr.splitlines() if 'error' in l][:4])); return
    return o
objs=list(ThreadPoolExecutor(2).map(one,[H+'/emu.cc']+[W+f[len(R):] for f in glob.glob(R+'/kernels/cuda/**/*.cu',recursive=True)]))
assert all(objs)
root=os.path.realpath(R+'/bazel-out')+'/..'
for t in ['tests/kernels/cuda_ops_test','rote']:
    p=[l for l in open(f'{R}/bazel-bin/{t}-2.params').read().splitlines()[2:] if not l.endswith('.cu.pic.o') and 'cudart' not in l]
    subprocess.run(['g++','-o',W+'/'+os.path.basename(t),*objs,*p,'-Wl,-rpath,'+os.path.expanduser('~/.cache/rote/toolchain/lib')],cwd=root,check=True)
