func.func @f(%A: memref<8xf32>) {
  cf.br ^exit
^exit:
  return
}
