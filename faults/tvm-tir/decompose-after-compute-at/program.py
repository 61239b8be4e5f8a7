# schedule: {"do": "compute_at", "block": "P", "nth": 0, "loop": 2, "number": 3}
# schedule: {"do": "decompose_reduction", "block": "P", "nth": 0, "loop": 0, "number": -2}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((2,), 'float32')):
    T.func_attr({'tirx.noalias': True})
    P = T.sblock_alloc_buffer((2,), 'float32')
    for i in range(T.int64(2)):
        for j in range(T.int64(2)):
            with T.sblock('P'):
                vi = T.axis.spatial(T.int64(2), i)
                vj = T.axis.reduce(T.int64(2), j)
                with T.init():
                    P[vi] = T.float32(0.0)
                P[vi] = P[vi] + T.float32(1.0)
    for i in range(T.int64(2)):
        with T.sblock('Y'):
            vi = T.axis.spatial(T.int64(2), i)
            Y[vi] = P[T.int64(0)]
