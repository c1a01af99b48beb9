#!/usr/bin/env python3
"""nvcc for the stand-in: compile with the real nvcc, then replace the cubin by a host library."""

import itertools
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BUILT = Path(__file__).resolve().parent.parent
CUDA = (BUILT / "cuda").resolve()
NVCC = str(CUDA / "bin" / "nvcc")
SHARED = re.compile(r"(?<=[;{}])([^;{}]*\b__shared__\b(?:[^;{}]|\{(?:[^{}]|\{[^{}]*\})*\})*);")
SERIAL = itertools.count()
NESTED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")


def call(*command, what=""):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(what + done.stdout + done.stderr)
    return done


def rewrite_shared(match):
    """Turn a __shared__ declaration into references to guarded, poisoned storage."""
    tag = f"hc_shared{next(SERIAL)}"
    declaration = bare = re.sub(r"\b(__shared__|extern|static)\b", "", match[1])
    while NESTED.search(bare):
        bare = NESTED.sub(" ", bare)
    bare = re.sub(r"<.*>|__attribute__", " ", bare, flags=re.S)
    names = [re.findall(r"\w+", part)[-1] for part in bare.split(",")]
    if re.search(r"\bextern\b", match[1]):
        alias = re.sub(rf"\b{names[0]}(?=\s*\[)", tag, declaration)
        return f"typedef {alias}; auto& {names[0]} = *({tag}*)hc_dynamic;"
    return f"struct {tag} {{{declaration};}};" + "".join(
        f"auto& {name} = hc::shared<{tag}, {i}, decltype({tag}::{name})>();"
        for i, name in enumerate(names)
    )


def kernel_table(ptx, report):
    """Describe each kernel from the real compiler's PTX and resource report."""
    entry = re.compile(
        r"\.entry ([\w$]+)\((.*?)\)(.*?)^\{(.*?)^\}\n(?=\s*(?:\Z|//|\.(?!reg|param)))", re.S | re.M
    )
    helpers = entry.sub("", ptx)
    for name, parameters, directives, body in entry.findall(ptx):
        offsets, end = [], 0
        for parameter in filter(str.strip, parameters.split(",")):
            align, width, count = re.search(
                r"\.param (?:\.align (\d+) )?\.[a-z](\d+)[^\[]*(?:\[(\d+))?", parameter
            ).groups()
            end += -end % int(align or int(width) // 8)
            offsets.append(end)
            end += int(width) // 8 * int(count or 1)
        usage = re.search(
            rf"entry function '{re.escape(name)}'.*?Used (\d+) registers([^\n]*)", report, re.S
        )
        registers, shared = int(usage[1]), re.search(r"(\d+) bytes smem|$", usage[2])[1] or 0
        threads = min(1024, 512 // (registers + -registers % 8) * 128)
        if bounds := re.search(r"\.maxntid (\d+)", directives):
            threads = min(threads, int(bounds[1]))
        syncs = re.search(r"\b(bar|barrier|shfl|vote)\.", body + helpers * ("call" in body))
        function = name
        if name.startswith("_Z"):
            plain = (
                call("c++filt", name)
                .stdout.replace("(anonymous namespace)::", "")
                .removeprefix("void ")
            )
            function = "static_cast<void (*){1}>(&{0})".format(
                *re.match(r"(.*)(\(.*\))", plain).groups()
            )
        runner = f"hc::entry<{', '.join([function, *map(str, offsets)])}>"
        limits = f"{end}, {shared}, {registers}, {threads}, {int(bool(syncs))}"
        yield f'{{"{name}", {runner}::thread, {runner}::table(), {limits}}},\n'


def main(arguments):
    if not {"--cubin", "-cubin"} & set(arguments):
        os.execv(NVCC, [NVCC, *arguments])
    source = next(Path(a) for a in arguments if a.endswith(".cu"))
    output = Path(
        arguments[arguments.index("-o") + 1] if "-o" in arguments else source.stem + ".cubin"
    )
    line = " " + " ".join(arguments)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        real = call(NVCC, *arguments, "--keep", "--keep-dir", work, "-Xptxas", "-v")
        output.unlink()
        sys.stderr.write(
            re.sub(r"(?m)^(ptxas info|\s+\d+ bytes stack frame).*\n", "", real.stdout + real.stderr)
        )
        seen = next(work.glob("*.ii")).read_text()
        flags = [
            "-std=" + ("c++20" if "c++20" in line else "c++17"),
            "-w",
            "-U_FORTIFY_SOURCE",
            "-D__HOSTCUDA__",
        ]
        flags += [f"-DHC_{kind}" for kind in ("FP16", "BF16") if f"cuda_{kind.lower()}.h" in seen]
        flags += [
            a + b * (len(a) == 2)
            for a, b in zip(arguments, [*arguments[1:], ""], strict=False)
            if a[:2] in ("-I", "-D", "-U")
        ]
        flags += [f"-I{CUDA}/include", f"-I{CUDA}/include/cccl"]
        what = "hostcuda: the real nvcc accepts this source, but the host shim does not:\n"
        text = call(
            "g++", *flags, "-E", "-P", "-include", BUILT / "shim.h", "-xc++", source, what=what
        ).stdout
        text = re.sub(r"#pragma GCC unroll.*", "", text)  # unrolled tiles take g++ minutes
        table = "".join(kernel_table(next(work.glob("*.ptx")).read_text(), real.stderr))
        (work / "host.ii").write_text(
            SHARED.sub(rewrite_shared, text)
            + f'extern "C" const hc_kernel hc_kernels[] = {{\n{table}{{}}}};\n'
        )
        fused = not re.search(r"-fmad[= ]false", line)
        has_fma = platform.machine() == "x86_64" and " fma " in Path("/proc/cpuinfo").read_text()
        call(
            "g++",
            *flags,
            "-O2",
            "-shared",
            "-fPIC",
            "-fno-strict-aliasing",
            "-fwrapv",
            "-fno-math-errno",
            "-fno-semantic-interposition",
            "-fno-gnu-unique",
            "-fno-threadsafe-statics",
            "-fno-exceptions",
            "-fsanitize=alignment",
            "-fsanitize-undefined-trap-on-error",
            *["-mfma"] * has_fma,
            "-ffp-contract=" + ("fast" if fused else "off"),
            "-Wl,-z,defs,-Bsymbolic",
            "-s",
            work / "host.ii",
            BUILT / "lib" / "libcuda.so.1",
            "-o",
            work / "host.so",
            what=what,
        )
        library = (work / "host.so").read_bytes()
    output.write_bytes(b"HOSTCUDA" + len(library).to_bytes(8, sys.byteorder) + library)


if __name__ == "__main__":
    main(sys.argv[1:])
