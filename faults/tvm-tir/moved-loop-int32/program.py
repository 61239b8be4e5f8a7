# schedule: {"do": "cache_read", "block": "P", "nth": 1, "loop": 0, "number": 3}
# schedule: {"do": "reverse_compute_at", "block": "P", "nth": 0, "loop": 0, "number": -3}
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
def main(B: T.Buffer((2,), 'int32'), P: T.Buffer((2, 2), 'int64')):
    T.func_attr({'tirx.noalias': True})
    for i in range(T.int64(2)):
        for j in range(T.int64(2)):
            for k in range(T.int64(2)):
                with T.sblock('P'):
                    vi = T.axis.spatial(T.int64(2), i)
                    vj = T.axis.spatial(T.int64(2), j)
                    vk = T.axis.reduce(T.int64(2), k)
                    with T.init():
                        P[vi, vj] = T.int64(0)
                    P[vi, vj] = P[vi, vj] + T.Cast('int64', B[vk])
